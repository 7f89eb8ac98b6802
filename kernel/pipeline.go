package kernel

import (
	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/internal/ir"
)

// Pipeline is a loop in a task of Groups that copies the inputs of later steps
// to shared memory while it works on the present one. If they do not fit there,
// it reads them where they are. Declare its inputs, then Start it, then Run it.
type Pipeline struct {
	k      *Builder
	steps  Value
	free   int // bytes of shared memory
	stages int // how many steps' inputs it holds
	inputs []*PipelineInput

	// Prepare, if it is set, runs for each step before a barrier and its visit.
	// It may change the inputs in place, and so needs room for one stage at least.
	// With two or more, they then last until the step has been finished.
	Prepare func(step Value)
}

// PipelineInput is a matrix for each step of a Pipeline.
type PipelineInput struct {
	pipeline *Pipeline
	dtype    DType
	source   func(step Value) Matrix
	once     bool // it is the same in all steps
	early    bool // only Prepare reads it
	copies   func(stage Value) Matrix
}

// NewPipeline returns a loop of so many steps, which may use the task's shared
// memory but for some reserved bytes.
func (k *Builder) NewPipeline(steps Value, reserved int) *Pipeline {
	return &Pipeline{k: k, steps: steps, free: k.SharedBytes() - reserved}
}

// paddedColumns keeps the rows of a matrix in different banks of shared memory.
func paddedColumns(t DType, rows, columns int) int {
	if rows == 1 {
		return columns
	}
	return columns + pieceBytes/t.Size()
}

// suitsSwizzling reports whether tensor cores would rather have a matrix swizzled than padded.
func suitsSwizzling(t DType, rows, columns int) bool {
	return t.Size() == 2 && rows%32 == 0 && columns%swizzleColumns == 0
}

// SharedSize returns how many bytes a Pipeline needs to hold count matrices.
func SharedSize(t DType, count, rows, columns int) int {
	bytes := (count*rows*paddedColumns(t, rows, columns)*t.Size() + 63) &^ 63
	if suitsSwizzling(t, rows, columns) {
		return max(bytes, count*rows*columns*t.Size()+ir.SwizzleBytes)
	}
	return bytes
}

func (p *Pipeline) shared(t DType, count, rows, columns int) func(which Value) Matrix {
	k := p.k
	p.free -= SharedSize(t, count, rows, columns)
	if !k.packs(t) || !suitsSwizzling(t, rows, columns) {
		b := k.Local(t, count, rows, paddedColumns(t, rows, columns))
		return func(which Value) Matrix { return b.Plane(which).Slice(0, 0, rows, columns) }
	}
	k.kernel.LocalBytes = ints.RoundUp(k.kernel.LocalBytes, ir.SwizzleBytes)
	b := k.Local(t, count, columns/swizzleColumns, rows, swizzleColumns)
	return func(which Value) Matrix {
		m := b.Matrix(rows, columns, func(i, j Value) Index { return Index{which, j.Div(swizzleColumns), i, j.Mod(swizzleColumns)} })
		m.swizzled = true
		return m
	}
}

// Matrix allocates a matrix in shared memory, for the task's own use.
func (p *Pipeline) Matrix(t DType, rows, columns int) Matrix {
	return p.shared(t, 1, rows, columns)(p.k.Int(0))
}

// Input declares a matrix that each step has its own of, to be held in type t.
func (p *Pipeline) Input(t DType, source func(step Value) Matrix) *PipelineInput {
	in := &PipelineInput{pipeline: p, dtype: t, source: source}
	p.inputs = append(p.inputs, in)
	return in
}

// Constant declares a matrix that all steps share.
func (p *Pipeline) Constant(t DType, m Matrix) *PipelineInput {
	in := p.Input(t, func(Value) Matrix { return m })
	in.once = true
	return in
}

// EarlyInput is an Input that only Prepare reads, which saves a stage of it.
func (p *Pipeline) EarlyInput(t DType, source func(step Value) Matrix) *PipelineInput {
	in := p.Input(t, source)
	in.early = true
	return in
}

// Stages returns how many steps' inputs a started pipeline holds in shared memory.
func (p *Pipeline) Stages() int { return p.stages }

func (in *PipelineInput) extents() (count, rows, columns int) {
	rows, columns = in.source(in.pipeline.k.Int(0)).Extents()
	switch {
	case in.once:
		return 1, rows, columns
	case in.early:
		return max(in.pipeline.stages-1, 1), rows, columns
	}
	return in.pipeline.stages, rows, columns
}

// At returns the input of a step, while that step is being visited.
func (in *PipelineInput) At(step Value) Matrix {
	if in.pipeline.stages == 0 {
		return in.source(step)
	}
	count, _, _ := in.extents()
	return in.copies(step.Mod(count))
}

// Start takes as many stages as fit, up to a limit, and readies the first step.
func (p *Pipeline) Start(mostStages int) {
	for p.stages = mostStages; p.stages > 0; p.stages-- {
		bytes := 0
		for _, in := range p.inputs {
			count, rows, columns := in.extents()
			bytes += SharedSize(in.dtype, count, rows, columns)
		}
		if bytes <= p.free {
			break
		}
	}
	if p.stages == 0 {
		return
	}
	for _, in := range p.inputs {
		count, rows, columns := in.extents()
		if in.copies = p.shared(in.dtype, count, rows, columns); in.once {
			p.k.Copy(in.At(p.k.Int(0)), in.source(p.k.Int(0)))
		}
	}
	p.k.For(0, max(p.stages-1, 1), p.fetch)
	p.await()
}

func (p *Pipeline) fetch(step Value) {
	p.k.If(step.Less(p.steps), func() {
		for _, in := range p.inputs {
			if !in.once {
				p.k.Copy(in.At(step), in.source(step))
			}
		}
	})
	p.k.Commit()
}

func (p *Pipeline) await() {
	p.k.Await(max(p.stages-2, 0))
	p.k.Barrier()
}

// Run visits the steps. Unless finish is nil, each is then finished after a
// barrier, without its inputs, while other subgroups may have begun the next.
func (p *Pipeline) Run(visit, finish func(step Value)) {
	p.k.For(0, p.steps, func(step Value) {
		if p.Prepare != nil {
			p.Prepare(step)
			p.k.Barrier()
		}
		if p.stages > 1 {
			p.fetch(step.Add(p.stages - 1))
		}
		visit(step)
		if p.stages == 1 {
			p.k.Barrier()
			p.fetch(step.Add(1))
		}
		if p.await(); finish != nil {
			finish(step)
		}
	})
}
