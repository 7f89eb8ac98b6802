package ssm

import (
	"math"
	"slices"

	"github.com/kiln/kiln/kernel"
)

// decayRow names the vectors that are found for each chunk of each head.
type decayRow int

const (
	rowE decayRow = iota
	rowF
	rowW
	rowDt
	// The running sum of a is held in two parts. The coarse one is exact, so that
	// nothing cancels in a difference of two sums. Where 16 bits would not show
	// that, the coarse one is the whole sum instead, as a logarithm to base 2.
	rowCoarse
	rowFine
	rowOwnDt // only if there is one
)

// decayRows returns the rows that the plan has.
func (p *gpuPlan) decayRows() []decayRow {
	rows := []decayRow{rowE, rowF, rowW, rowDt, rowCoarse}
	if !p.onTensorCores() {
		rows = append(rows, rowFine)
	}
	if p.in.ownDt != nil {
		rows = append(rows, rowOwnDt)
	}
	return rows
}

// findDecays gives each subgroup a head. A task's heads are neighbours in memory, and loaded together.
func (p *gpuPlan) findDecays() {
	const taskHeads = 8
	k, rows := p.k, p.decayRows()
	p.decays = k.Temp(p.dtype, p.allChunks(), p.heads, len(rows), p.chunk)
	k.Groups(kernel.Group{Grid: []int{p.allChunks(), ceilDiv(p.heads, taskHeads)}, Subgroups: taskHeads}, func(at kernel.Index, subgroup kernel.Value) {
		c, first := p.time().chunkNumber(at[0]), at[1].Mul(taskHeads)
		vectorsOf := func(b *kernel.Buffer) func(n int) kernel.Value {
			if b == nil {
				return nil
			}
			all := b.Matrix(p.chunk, p.heads, func(i, head kernel.Value) kernel.Index { return kernel.Index{c.sequence, c.start.Add(i), head} })
			shared := k.Local(p.dtype, p.chunk, taskHeads+4).Plane().Slice(0, 0, p.chunk, taskHeads)
			k.Copy(shared, all.Clip(c.tokens, p.heads).Slice(0, first, p.chunk, taskHeads))
			return func(n int) kernel.Value { return shared.Load(k.Lane().Add(n*k.Lanes()), subgroup) }
		}
		logDecay, dt, ownDt, head := vectorsOf(p.in.logDecay), vectorsOf(p.in.dt), vectorsOf(p.in.ownDt), first.Add(subgroup)
		k.Commit()
		k.Await(0)
		k.Barrier()
		k.If(head.Less(p.heads), func() {
			for n, vectors := range p.decaysOfHead(logDecay, dt, ownDt) {
				for place, row := range rows {
					p.decays.Store(vectors[row], at[0], head, k.Int(place), k.Lane().Add(n*k.Lanes()))
				}
			}
		})
	})
}

// decaysOfHead finds the rows, a vector of tokens at a time, from such vectors of the inputs.
func (p *gpuPlan) decaysOfHead(logDecay, dt, ownDt func(n int) kernel.Value) [][rowOwnDt + 1]kernel.Value {
	k := p.k
	rows := make([][rowOwnDt + 1]kernel.Value, p.chunk/k.Lanes())
	coarse, fine := make([]kernel.Value, len(rows)), make([]kernel.Value, len(rows))
	for n := range rows {
		// A reset becomes a finite decay that no later growth can undo.
		const grain = 0x1p-10
		a := k.Const(p.dtype, 3*math.Log(leastDecay(p.dtype))).Max(logDecay(n))
		coarse[n] = a.Mul(1 / grain).Round().Mul(grain)
		fine[n] = a.Sub(coarse[n])
	}
	allCoarse, allFine := runningSums(k, coarse), runningSums(k, fine)
	for n := range rows {
		sum, f := coarse[n].Add(fine[n]), decayOf(allCoarse.Sub(coarse[n]).Add(allFine.Sub(fine[n])))
		rows[n] = [...]kernel.Value{rowE: decayOf(sum), rowF: f, rowW: f.Mul(dt(n)), rowDt: dt(n), rowCoarse: coarse[n], rowFine: fine[n], rowOwnDt: {}}
		if p.onTensorCores() {
			rows[n][rowCoarse] = sum.Mul(math.Log2E)
		}
		if ownDt != nil {
			rows[n][rowOwnDt] = ownDt(n)
		}
	}
	return rows
}

// runningSums replaces the lanes of consecutive vectors with their running
// sums, and returns the total.
func runningSums(k *kernel.Builder, vectors []kernel.Value) kernel.Value {
	total := k.Const(vectors[0].DType(), 0)
	for n, sum := range vectors {
		stretch := sum
		for distance := 1; distance < k.Lanes(); distance *= 2 {
			other := stretch.Exchange(distance)
			sum, stretch = k.Lane().And(distance).Equal(0).Select(sum, sum.Add(other)), stretch.Add(other)
		}
		vectors[n], total = total.Add(sum), total.Add(stretch)
	}
	return total
}

// gpuDecays is the decay rows of one chunk of one head.
type gpuDecays struct {
	*gpuPlan
	vectors kernel.Matrix
}

func (d gpuDecays) at(row decayRow, i kernel.Value) kernel.Value {
	return d.vectors.Load(d.k.Int(slices.Index(d.decayRows(), row)), i)
}

// whole returns the decay from h to h'.
func (d gpuDecays) whole() kernel.Value { return d.at(rowE, d.k.Int(d.chunk-1)) }

// lambda returns Λ[i,j].
func (d gpuDecays) lambda(i, j kernel.Value) kernel.Value {
	return j.LessEqual(i).Select(d.between(i, j), 0)
}

// between is lambda for j <= i.
func (d gpuDecays) between(i, j kernel.Value) kernel.Value {
	gap := d.at(rowCoarse, i).Sub(d.at(rowCoarse, j))
	if d.onTensorCores() {
		return gap.RoughExp2()
	}
	return decayOf(gap.Add(d.at(rowFine, i).Sub(d.at(rowFine, j))))
}
