package ssm

import (
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln"
)

// scalarScan is h = exp(logDecay)*h + x, with the gradient of the summed output.
func scalarScan(x, logDecay []float64) scanProblem {
	ones := slices.Repeat([]float64{1}, len(x))
	return scanProblem{
		batch: 1, length: len(x), heads: 1, width: 1, groups: 1, size: 1, dy: ones,
		in: [scanOperands][]float64{scanX: x, scanDt: ones, scanLogDecay: logDecay, scanB: ones, scanC: ones},
	}
}

func repeated(value float64, count int) []float64 { return slices.Repeat([]float64{value}, count) }

func TestSSDCarriesAnImpulseAcrossChunks(t *testing.T) {
	eachScanRunner(t, func(r scanRunner) {
		const length = 99
		y, _, _ := r.solve(scalarScan(append([]float64{1}, repeated(0, length-1)...), repeated(-math.Ln2, length)))
		for i, got := range kiln.Values[float64](y) {
			if want := math.Ldexp(1, -i); !(math.Abs(got/want-1) < 1e-4) {
				r.Fatalf("y[%d] = %v, want %v", i, got, want)
			}
		}
	})
}

func TestSSDOfARaggedChunk(t *testing.T) {
	eachScanRunner(t, func(r scanRunner) {
		y, state, grads := r.solve(scalarScan(repeated(1, 5), repeated(-math.Ln2, 5)))
		r.near("y", y, []float64{1, 1.5, 1.75, 1.875, 1.9375})
		r.near("state", state, []float64{1.9375})
		r.near("dX", grads[scanX], []float64{1.9375, 1.875, 1.75, 1.5, 1})
	})
}

func TestSSDDealsGroupsToHeadsInBlocks(t *testing.T) {
	eachScanRunner(t, func(r scanRunner) {
		p := scanProblem{batch: 1, length: 1, heads: 4, width: 1, groups: 2, size: 1}
		p.in = [scanOperands][]float64{repeated(1, 4), repeated(1, 4), repeated(0, 4), {1, 10}, {1, 1}}
		y, _ := callSSD(r.operands(p))
		r.near("y", y, []float64{1, 1, 10, 10})
	})
}

func TestSSDKeepsItsStateInF32(t *testing.T) {
	eachScanRunner(t, func(r scanRunner) {
		r.dtype = kiln.BF16
		in := r.operands(scalarScan([]float64{1}, []float64{0}))
		for range 1000 {
			_, in[scanState] = callSSD(in)
			in[scanState].Item()
		}
		r.near("state", in[scanState], []float64{1000})
	})
}

func TestSSDResets(t *testing.T) {
	eachScanRunner(t, func(r scanRunner) {
		for _, closed := range []float64{math.Inf(-1), -1e30} {
			p := scalarScan(repeated(1, 4), []float64{-math.Ln2, -math.Ln2, closed, -math.Ln2})
			y, _, grads := r.solve(p)
			r.near("y", y, []float64{1, 1.5, 1, 1.5})
			r.near("dLogDecay", grads[scanLogDecay], []float64{0, 0.5, 0, 0.5})

			p = randomScan(1, 100, 2, 3, 1, 5)
			resets := []int{0, 11, 13, 62, 65, 160, 199} // 2*token + head: at the edges of chunks, and within them
			for _, i := range resets {
				p.in[scanLogDecay][i] = closed
			}
			r.check(p)
			_, _, grads = r.solve(p)
			for _, i := range resets {
				if got := kiln.Values[float64](grads[scanLogDecay])[i]; got != 0 {
					r.Errorf("a LogDecay of %v has gradient %v, want exactly 0", closed, got)
				}
			}
		}
	})
}

func TestSSDWithStrongDecay(t *testing.T) {
	eachScanRunner(t, func(r scanRunner) {
		for _, length := range []int{8, 70} {
			y, _, grads := r.solve(scalarScan(repeated(1, length), repeated(-30, length)))
			r.near("y", y, repeated(1, length))
			r.near("dLogDecay", grads[scanLogDecay], append([]float64{0}, repeated(math.Exp(-30), length-1)...))
		}
	})
}

func TestSSDFlushesDecaysBeforeTheyAreSubnormal(t *testing.T) {
	eachScanRunner(t, func(r scanRunner) {
		y, _, _ := r.solve(scalarScan([]float64{1, 0, 0, 0}, repeated(-30, 4)))
		if got := kiln.Values[float64](y); got[2] == 0 || got[3] != 0 {
			r.Errorf("y = %v, want exp(-60) kept and exp(-90) flushed", got)
		}
	})
}
