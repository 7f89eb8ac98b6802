package ssm

import "github.com/kiln/kiln/kernel"

// tokenSweep finds running sums of [B, T, H, S] terms along T, which do not cross
// the start of a sequence. A task takes one run of tokens, a few heads and one
// vector of columns. If there are several runs, a first launch totals each.
type tokenSweep struct {
	k                             *kernel.Builder
	batch, length, heads, columns int
	direction                     flow
	runs, strips                  int // each run has so many strips of tokens
	blocks, vectors               int // of heads, and of columns

	dtype   kernel.DType
	add     func(a, b kernel.Value) kernel.Value
	term    func(t sweepTask, token, head kernel.Value) kernel.Value
	restart func(t sweepTask, token kernel.Value) kernel.Value // whether the sums start afresh there; nil for never
	first   func(t sweepTask, head kernel.Value) kernel.Value  // nil for zeros
}

const (
	sweepStrip = 4  // how many tokens' terms are loaded before any is used
	fewRuns    = 64 // with no more, a task adds up the totals of all runs before its own
)

func newTokenSweep(k *kernel.Builder, shape []int, starts *kernel.Buffer, direction flow) *tokenSweep {
	s := &tokenSweep{k: k, batch: shape[0], length: shape[1], heads: shape[2], columns: shape[3], direction: direction}
	s.blocks, s.vectors = s.heads/min(s.heads&-s.heads, 4), ceilDiv(s.columns, k.Lanes())
	if starts != nil {
		s.restart = func(t sweepTask, token kernel.Value) kernel.Value {
			if direction == toEarlier {
				token = token.Add(1)
			}
			return starts.LoadOr(false, t.sequence, token)
		}
	}
	enoughTasks := 8
	if k.OnGPU() {
		enoughTasks = 4096
	}
	s.divide(ceilDiv(enoughTasks, s.batch*s.blocks*s.vectors))
	return s
}

// divide cuts a sequence into at most so many runs.
func (s *tokenSweep) divide(runs int) {
	const fewStrips = 4
	strips := ceilDiv(s.length, sweepStrip)
	s.strips = max(ceilDiv(strips, runs), min(fewStrips, strips))
	s.runs = ceilDiv(strips, s.strips)
}

type sweepTask struct {
	*tokenSweep
	sequence, run, block, vector kernel.Value
	firstHead, column            kernel.Value
	sums                         []*kernel.Var
	restarted                    *kernel.Var
}

// inColumns runs body in the lanes that have a column.
func (t sweepTask) inColumns(body func()) { t.k.If(t.column.Less(t.columns), body) }

// run visits each token with the sums of the task's heads up to it.
func (s *tokenSweep) run(visit func(t sweepTask, token kernel.Value, sums []kernel.Value)) {
	k := s.k
	var totals runTotals
	if s.runs > 1 {
		totals = s.newTotals()
		s.launch(func(t sweepTask) {
			t.eachToken(func(sweepTask, kernel.Value, []kernel.Value) {})
			totals.store(t, t.run, valuesOf(t.sums), t.restarted.Get())
		})
	}
	if s.runs > fewRuns {
		totals = totals.accumulated()
	}
	s.launch(func(t sweepTask) {
		if s.first != nil {
			for i, sum := range t.sums {
				sum.Set(s.first(t, t.firstHead.Add(i)))
			}
		}
		if s.runs > 1 {
			k.For(t.run.Sub(k.Param(totals.needed)).Max(0), t.run, func(run kernel.Value) {
				t.advance(totals.restart(t, run), t.ofHeads(func(head kernel.Value) kernel.Value { return totals.load(t, run, head) }))
			})
		}
		t.eachToken(visit)
	})
}

// runTotals holds a sum for each run, and whether a sequence starts in it.
type runTotals struct {
	sweep          *tokenSweep
	sums, restarts *kernel.Buffer
	needed         int // how many of them make up the sum before a run, at most
}

func (s *tokenSweep) newTotals() runTotals {
	k := s.k
	return runTotals{s, k.Temp(s.dtype, s.batch*s.runs, s.heads, s.vectors*k.Lanes()), k.Temp(kernel.Bool, s.batch*s.runs, s.blocks, s.vectors), s.runs}
}

func (r runTotals) row(t sweepTask, run kernel.Value) kernel.Value {
	return below(t.sequence.Mul(t.k.Param(r.sweep.runs)).Add(run), t.k.Param(r.sums.Dim(0)))
}

func (r runTotals) load(t sweepTask, run, head kernel.Value) kernel.Value {
	return r.sums.Load(r.row(t, run), head, t.column)
}

func (r runTotals) restart(t sweepTask, run kernel.Value) kernel.Value {
	return r.restarts.Load(r.row(t, run), t.block, t.vector)
}

func (r runTotals) store(t sweepTask, run kernel.Value, sums []kernel.Value, restarted kernel.Value) {
	row := r.row(t, run)
	for i, sum := range sums {
		r.sums.Store(sum, row, t.firstHead.Add(i), t.column)
	}
	r.restarts.Store(restarted, row, t.block, t.vector)
}

// accumulated returns the totals of all runs up to each, which another sweep finds.
func (r runTotals) accumulated() runTotals {
	all := r.sweep.newTotals()
	all.needed = 1
	s := *r.sweep
	s.length, s.direction, s.first, s.term = s.runs, toLater, nil, r.load
	if s.restart != nil {
		s.restart = r.restart
	}
	s.divide(fewRuns)
	s.run(func(t sweepTask, run kernel.Value, sums []kernel.Value) { all.store(t, run, sums, t.restarted.Get()) })
	return all
}

func (s *tokenSweep) launch(body func(t sweepTask)) {
	k := s.k
	k.Parallel([]int{s.batch, s.runs, s.blocks, s.vectors}, func(at kernel.Index) {
		t := sweepTask{
			tokenSweep: s, sequence: at[0], run: at[1], block: at[2], vector: at[3], restarted: k.Var(k.Const(kernel.Bool, false)),
			firstHead: at[2].Mul(s.heads / s.blocks), column: at[3].Mul(k.Lanes()).Add(k.Lane()),
		}
		for range s.heads / s.blocks {
			t.sums = append(t.sums, k.Var(k.Const(s.dtype, 0)))
		}
		body(t)
	})
}

func (t sweepTask) ofHeads(f func(head kernel.Value) kernel.Value) []kernel.Value {
	values := make([]kernel.Value, len(t.sums))
	for i := range values {
		values[i] = f(t.firstHead.Add(i))
	}
	return values
}

// advance adds terms to the sums, or starts them afresh, and returns them.
func (t sweepTask) advance(restart kernel.Value, terms []kernel.Value) (sums []kernel.Value) {
	for i, sum := range t.sums {
		total := t.add(sum.Get(), terms[i])
		if t.restart != nil {
			total = restart.Select(terms[i], total)
		}
		sum.Set(total)
		sums = append(sums, total)
	}
	t.restarted.Set(t.restarted.Get().Or(restart))
	return sums
}

// eachToken takes the sums through the task's run. Past the end of the sequence
// the last term repeats, which changes no sum that is used.
func (t sweepTask) eachToken(visit func(t sweepTask, token kernel.Value, sums []kernel.Value)) {
	k := t.k
	length, strips := k.Param(t.length), k.Param(t.strips)
	k.For(0, strips, func(strip kernel.Value) {
		first := t.run.Mul(strips).Add(strip).Mul(sweepStrip)
		var tokens, restarts [sweepStrip]kernel.Value
		var terms [sweepStrip][]kernel.Value
		for i := range tokens {
			token := first.Add(i)
			if t.direction == toEarlier {
				token = length.Sub(1).Sub(token)
			}
			tokens[i], restarts[i] = below(token, length), k.Const(kernel.Bool, false)
			if t.restart != nil {
				restarts[i] = t.restart(t, tokens[i])
			}
			terms[i] = t.ofHeads(func(head kernel.Value) kernel.Value { return t.term(t, tokens[i], head) })
		}
		for i, token := range tokens {
			sums := t.advance(restarts[i], terms[i])
			k.If(first.Add(i).Less(length), func() { visit(t, token, sums) })
		}
	})
}
