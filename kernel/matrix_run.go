package kernel

import "github.com/kiln/kiln/internal/ir"

// LoadRun returns the n elements of row i from column j on. A GPU's thread loads
// several at once if they are F32, and adjacent and aligned in memory.
func (m Matrix) LoadRun(i, j Value, n int) []Value {
	k, run := m.buffer.k, make([]Value, 0, n)
	for len(run) < n {
		column := j.Add(len(run))
		p, ok := m.quad(i, column, n-len(run), false)
		if !ok {
			run = append(run, m.Load(i, column))
			continue
		}
		quad := k.move(ir.GatherQuad, ir.Quad, p)
		for part := range 4 {
			run = append(run, k.wrap(F32, k.emitImm(ir.Part, ir.F32, int64(part), quad)))
		}
	}
	return run
}

// StoreRun is the Store that matches LoadRun.
func (m Matrix) StoreRun(run []Value, i, j Value) {
	k := m.buffer.k
	for done := 0; done < len(run); {
		p, ok := m.quad(i, j.Add(done), len(run)-done, true)
		if !ok {
			m.Store(run[done], i, j.Add(done))
			done++
			continue
		}
		var parts [4]*ir.Instr
		for part := range parts {
			parts[part] = run[done+part].Cast(F32).vector()
		}
		k.move(ir.ScatterWords, ir.Void, p, k.join(parts))
		done += len(parts)
	}
}

// quad finds the piece of four F32 elements that starts a run, if there is one.
func (m Matrix) quad(i, j Value, n int, storing bool) (piece, bool) {
	if !m.buffer.k.usesTensorOps() || m.buffer.dtype != F32 || n < 4 {
		return piece{}, false
	}
	return m.piece(i, j, 4, storing)
}
