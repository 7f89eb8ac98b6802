package ssm

import "github.com/kiln/kiln/kernel"

// ssdPlan is how a kernel divides its work. Whatever affects a result depends on
// shapes and the target alone, and not on the number of threads.
type ssdPlan struct {
	ssdSizes
	rank                    int
	dtype                   kernel.DType // of all arithmetic
	paired                  bool         // the large products round their operands to bf16
	chunk, chunks           int          // L, and how many cover T
	taskHeads, parts        int          // a group's heads are dealt to this many tasks
	paddedWidth, paddedSize int          // P and N in whole vectors
}

// planCPU plans for chunks of at most the given length, and for tasks enough for some workers.
// Each task repeats the work on B and C, so it gets fewHeads or more unless a second core would idle.
func (op ssdOp) planCPU(k *kernel.Builder, in ssdOperands[kernel.Buffer], chunk, workers, fewHeads int) ssdPlan {
	const (
		manyHeads   = 8
		cachedBytes = 512 << 10 // what a task's states may take of a core's own cache
	)
	p := ssdPlan{ssdSizes: ssdSizesOf(in.x.Shape(), in.b.Shape()), rank: op.rank, dtype: stateDType(in.x.DType())}
	p.paired = k.FastPairs() && in.x.DType() == kernel.BF16 && in.b.DType() == kernel.BF16 && in.c.DType() == kernel.BF16
	inVectors := func(n int) int { return ceilDiv(n, k.Lanes()) * k.Lanes() }
	p.chunk = max(inVectors(min(chunk, p.length)), p.rank)
	p.chunks = ceilDiv(p.length, p.chunk)
	p.paddedWidth, p.paddedSize = inVectors(p.width), inVectors(p.size)

	heads, groups := p.headsPerGroup(), p.batch*p.groups
	mostHeads := min(manyHeads, ceilDiv(cachedBytes, p.stateBytes()))
	p.taskHeads = min(heads, mostHeads)
	time := func(each int) int { return ceilDiv(groups*ceilDiv(heads, each), workers) * (2*each + 1) }
	for each := p.taskHeads; each >= min(fewHeads, ceilDiv(groups*heads, 2)); each-- {
		if time(each) < time(p.taskHeads) {
			p.taskHeads = each
		}
	}
	p.parts = ceilDiv(heads, p.taskHeads)
	return p
}

func (p ssdPlan) stateBytes() int { return p.size * p.paddedWidth * p.dtype.Size() }

// ssdTask takes some heads of one group through one sequence. It holds what the
// forward and backward kernels have in common, named as in ssd_chunk.go.
type ssdTask struct {
	ssdPlan
	k                     *kernel.Builder
	in                    ssdOperands[kernel.Buffer]
	sequence, group, part kernel.Value

	b, c              *ssdKeys // of the current chunk
	s                 *kernel.Buffer
	rotation          ssdRotation // of its current head, as are the rest
	x, a, dt, e, f, w *kernel.Buffer
	ownDt             *kernel.Buffer
	alpha, floor      *kernel.Buffer // exp(a), and the greatest Λ that it flushes
	lambda, m         *kernel.Buffer
	weighted          *kernel.Buffer    // diag(w)·x or diag(e)·dy
	mixed             *kernel.Buffer    // M·x or Mᵀ·dy
	pairs             [2]*kernel.Buffer // the operands of the current paired product
}

// ssdPlace is a chunk of one head.
type ssdPlace struct {
	start kernel.Value // its first token
	head  kernel.Value // among all heads
	own   kernel.Value // among the task's heads
}

// launch runs body for each task.
func (p ssdPlan) launch(k *kernel.Builder, in ssdOperands[kernel.Buffer], body func(t *ssdTask)) {
	k.Parallel([]int{p.batch, p.groups, p.parts}, func(at kernel.Index) {
		t, l := &ssdTask{ssdPlan: p, k: k, in: in, sequence: at[0], group: at[1], part: at[2]}, p.chunk
		t.b, t.c, t.rotation = t.newKeys(in.b, in.bBias), t.newKeys(in.c, in.cBias), t.newRotation()
		t.x, t.weighted, t.mixed = t.local(l, p.paddedWidth), t.local(l, p.paddedWidth), t.local(l, p.paddedWidth)
		t.a, t.dt, t.e, t.f, t.w = t.local(l), t.local(l), t.local(l), t.local(l), t.local(l)
		t.alpha, t.floor, t.ownDt = t.local(l), t.local(l), t.local(l)
		t.s, t.lambda, t.m = t.local(l, l), t.local(l, l), t.local(l, l)
		t.pairs = t.roomForPairs()
		t.clear(t.m) // vectors above the diagonal are never written again
		body(t)
	})
}

func (t *ssdTask) local(shape ...int) *kernel.Buffer { return t.k.Local(t.dtype, shape...) }

func (t *ssdTask) number(x float64) kernel.Value { return t.k.Const(t.dtype, x) }

func (t *ssdTask) clear(b *kernel.Buffer) {
	count := 1
	for _, extent := range b.Shape() {
		count *= extent
	}
	t.k.Across(count, func(i kernel.Value) { b.Reshape(count).Store(t.number(0), i) })
}

func (t *ssdTask) ownHeads() kernel.Value {
	return t.k.Int(t.headsPerGroup()).Sub(t.part.Mul(t.taskHeads)).Min(t.taskHeads)
}

func (t *ssdTask) place(start, own kernel.Value) ssdPlace {
	return ssdPlace{start: start, head: t.group.Mul(t.headsPerGroup()).Add(t.part.Mul(t.taskHeads)).Add(own), own: own}
}

// eachHead visits the chunk that begins at start in each of the task's heads.
func (t *ssdTask) eachHead(start kernel.Value, body func(at ssdPlace)) {
	t.k.For(0, t.ownHeads(), func(own kernel.Value) { body(t.place(start, own)) })
}

// tokens returns how many rows of the chunk that begins at start are not filling.
func (t *ssdTask) tokens(start kernel.Value) kernel.Value {
	return t.k.Int(t.length).Sub(start).Min(t.chunk)
}

// band is the fewest rows that fill whole vectors and whole tokens.
func (t *ssdTask) band() int { return max(t.k.Lanes(), t.rank) }

// eachStep visits 0, step, 2*step, ... below n. It unrolls them, since rows are
// too short to pay for a loop.
func (t *ssdTask) eachStep(n, step int, body func(j kernel.Value)) {
	const unrolled = 8
	t.k.Blocks(n, unrolled*step, func(start kernel.Value, extent int) {
		for j := 0; j < extent; j += step {
			body(start.Add(j))
		}
	})
}

// eachVector visits the whole vectors that cover a row.
func (t *ssdTask) eachVector(columns int, body func(j kernel.Value)) {
	t.eachStep(columns, t.k.Lanes(), func(j kernel.Value) { body(j.Add(t.k.Lane())) })
}
