package ssm

import "github.com/kiln/kiln/kernel"

// pipeline is a loop of a GPU's task that copies the inputs of later steps to
// shared memory while it works on the present one. If they do not fit there,
// it reads them where they are.
type pipeline struct {
	k      *kernel.Builder
	steps  kernel.Value
	free   int // bytes of shared memory
	stages int // how many steps' inputs it holds
	inputs []*pipelineInput
}

type pipelineInput struct {
	*pipeline
	dtype  kernel.DType
	source func(step kernel.Value) kernel.Matrix
	once   bool // it is the same in all steps
	copies func(stage kernel.Value) kernel.Matrix
}

// rowPadding keeps the rows of a matrix in different banks of shared memory.
const rowPadding = 16

func sharedBytes(t kernel.DType, count, rows, columns int) int {
	return ceilDiv(count*rows*(columns*t.Size()+rowPadding), 64) * 64
}

// shared allocates some matrices. It must be called before start.
func (p *pipeline) shared(t kernel.DType, count, rows, columns int) func(which kernel.Value) kernel.Matrix {
	p.free -= sharedBytes(t, count, rows, columns)
	b := p.k.Local(t, count, rows, columns+rowPadding/t.Size())
	return func(which kernel.Value) kernel.Matrix { return b.Plane(which).Slice(0, 0, rows, columns) }
}

func (p *pipeline) matrix(t kernel.DType, rows, columns int) kernel.Matrix {
	return p.shared(t, 1, rows, columns)(p.k.Int(0))
}

func (p *pipeline) input(t kernel.DType, source func(step kernel.Value) kernel.Matrix) *pipelineInput {
	in := &pipelineInput{pipeline: p, dtype: t, source: source}
	p.inputs = append(p.inputs, in)
	return in
}

func (p *pipeline) constant(t kernel.DType, m kernel.Matrix) *pipelineInput {
	in := p.input(t, func(kernel.Value) kernel.Matrix { return m })
	in.once = true
	return in
}

func (in *pipelineInput) extents() (count, rows, columns int) {
	rows, columns = in.source(in.k.Int(0)).Extents()
	if in.once {
		return 1, rows, columns
	}
	return in.stages, rows, columns
}

// at returns the input of a step, while that step is being visited.
func (in *pipelineInput) at(step kernel.Value) kernel.Matrix {
	if in.stages == 0 {
		return in.source(step)
	}
	count, _, _ := in.extents()
	return in.copies(step.Mod(count))
}

// start takes as many stages as fit, up to a limit, and readies the first step.
func (p *pipeline) start(mostStages int) {
	for p.stages = mostStages; p.stages > 0; p.stages-- {
		bytes := 0
		for _, in := range p.inputs {
			count, rows, columns := in.extents()
			bytes += sharedBytes(in.dtype, count, rows, columns)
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
			p.k.Copy(in.at(p.k.Int(0)), in.source(p.k.Int(0)))
		}
	}
	p.k.For(0, max(p.stages-1, 1), p.fetch)
	p.await()
}

func (p *pipeline) fetch(step kernel.Value) {
	p.k.If(step.Less(p.steps), func() {
		for _, in := range p.inputs {
			if !in.once {
				p.k.Copy(in.at(step), in.source(step))
			}
		}
	})
	p.k.Commit()
}

func (p *pipeline) await() {
	p.k.Await(max(p.stages-2, 0))
	p.k.Barrier()
}

// run visits the steps. Each is then finished after a barrier, without its
// inputs, while other subgroups may have begun to visit the next.
func (p *pipeline) run(visit, finish func(step kernel.Value)) {
	p.k.For(0, p.steps, func(step kernel.Value) {
		if p.stages > 1 {
			p.fetch(step.Add(p.stages - 1))
		}
		visit(step)
		if p.stages == 1 {
			p.k.Barrier()
			p.fetch(step.Add(1))
		}
		p.await()
		finish(step)
	})
}
