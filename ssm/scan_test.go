package ssm_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/ssm"
)

// A running sum that halves at each step, over two packed sequences.
func ExampleScan() {
	a, b := kiln.Full(kiln.F32, 0.5, 1, 5, 1), kiln.Ones(kiln.F32, 1, 5, 1)
	starts := kiln.FromSlice([]bool{true, false, false, true, false}, 1, 5)
	h, _ := ssm.Scan(a, b, ssm.ScanOptions{Starts: starts})
	fmt.Println(kiln.Values[float32](h))
	// Output: [1 1.5 1.75 1 1.5]
}

// gatedCase is a call of Scan.
type gatedCase struct {
	batch, steps, width    int
	dtype                  kiln.DType
	state, starts, reverse bool
}

// inputs returns a, b, the state and the starts. The gates of some columns remember for long, and
// those of others are negative or zero.
func (c gatedCase) inputs() []*kiln.Tensor {
	r, in := rand.New(rand.NewPCG(1, 2)), make([]*kiln.Tensor, 4)
	gates := make([]float64, c.batch*c.steps*c.width)
	for i := range gates {
		switch gates[i] = r.Float64(); i % c.width % 3 {
		case 0:
			gates[i] = 1 - gates[i]/200
		case 1:
			gates[i] = math.Trunc(8*gates[i]-4) / 3.5
		}
	}
	in[0] = kiln.FromSlice(gates).Reshape(c.batch, c.steps, c.width).Cast(c.dtype)
	in[1] = tensortest.Normal(r, c.batch, c.steps, c.width).Cast(c.dtype)
	if c.state {
		in[2] = tensortest.Normal(r, c.batch, c.width).Cast(c.dtype.Computed())
	}
	if c.starts {
		in[3] = randomStarts(r, c.batch, c.steps)
	}
	return in
}

// randomStarts returns about three starts for each row.
func randomStarts(r *rand.Rand, batch, steps int) *kiln.Tensor {
	starts := make([]bool, batch*steps)
	for i := range starts {
		starts[i] = r.IntN(steps/3+2) == 0
	}
	return kiln.FromSlice(starts).Reshape(batch, steps)
}

func (c gatedCase) call(in []*kiln.Tensor) []*kiln.Tensor {
	h, last := ssm.Scan(in[0], in[1], ssm.ScanOptions{State: in[2], Starts: in[3], Reverse: c.reverse})
	return []*kiln.Tensor{h, last}
}

func (c gatedCase) loops(in, outGrads [][]float64) (out, grads [][]float64) {
	a, b, state, starts := in[0], in[1], in[2], in[3]
	h, last := make([]float64, len(a)), make([]float64, c.batch*c.width)
	da, db, dState := make([]float64, len(a)), make([]float64, len(a)), make([]float64, len(last))
	for lane := range last {
		row, column := lane/c.width, lane%c.width
		at := func(t int) int { return (row*c.steps+t)*c.width + column }
		// crossing is what is left of v when it passes between steps t-1 and t.
		crossing := func(t int, v float64) float64 {
			if starts != nil && t < c.steps && starts[row*c.steps+t] != 0 {
				return 0
			}
			return v
		}
		order, entry, exit := make([]int, c.steps), 0, c.steps
		for t := range order {
			order[t] = t
		}
		if c.reverse {
			slices.Reverse(order)
			entry, exit = 1, 0
		}
		running, before := 0.0, make([]float64, c.steps)
		if state != nil {
			running = state[lane]
		}
		for _, t := range order {
			before[t] = crossing(t+entry, running)
			running = a[at(t)]*before[t] + b[at(t)]
			h[at(t)] = running
		}
		last[lane], running = crossing(exit, running), crossing(exit, outGrads[1][lane])
		for _, t := range slices.Backward(order) {
			running += outGrads[0][at(t)]
			da[at(t)], db[at(t)] = running*before[t], running
			running = crossing(t+entry, a[at(t)]*running)
		}
		dState[lane] = running
	}
	return [][]float64{h, last}, [][]float64{da, db, dState}
}

// eachCaseOf is tensortest.EachCase, but a slow device runs only the first few cases.
func eachCaseOf[C comparable](t *testing.T, few int, cases []C, test func(t *testing.T, d *kiln.Device, c C)) {
	tensortest.EachCase(t, cases, func(t *testing.T, d *kiln.Device, c C) {
		if slices.Index(cases, c) >= tensortest.Scaled(d, len(cases), few) {
			t.Skip("too slow here")
		}
		test(t, d, c)
	})
}

func TestScanMatchesLoops(t *testing.T) {
	eachCaseOf(t, 2, []gatedCase{
		{1, 2700, 5, kiln.F32, true, true, true},
		{2, 3, 33, kiln.F32, true, false, false},
		{1, 11001, 3, kiln.F32, true, false, false},
		{2, 2500, 17, kiln.F64, false, true, false},
		{3, 67, 300, kiln.F32, false, false, false},
		{9, 13, 1100, kiln.F32, true, true, true},
		{2, 70, 19, kiln.BF16, true, true, false},
		{2, 70, 32, kiln.F16, false, false, true},
		{66000, 9, 1, kiln.F32, false, false, false},
		{1, 1, 1, kiln.F32, true, true, true},
		{2, 0, 3, kiln.F32, true, true, true},
		{0, 9, 3, kiln.F32, true, false, false},
		{2, 9, 0, kiln.F32, false, false, false},
	}, func(t *testing.T, d *kiln.Device, c gatedCase) {
		tensortest.MatchesLoops(t, d, c.call, c.loops, c.inputs()...)
	})
}

// A result too large for a CPU's caches is stored past them, a whole cache line at a time.
func TestScanOfALargeBatchEqualsItsRows(t *testing.T) {
	eachCaseOf(t, 0, []gatedCase{{batch: 9, steps: 255, width: 1024}, {batch: 9, steps: 253, width: 1043, reverse: true}}, func(t *testing.T, d *kiln.Device, c gatedCase) {
		s := kiln.NewScope(1).On(d)
		a, b := s.Uniform(kiln.F32, c.batch, c.steps, c.width), s.Normal(kiln.F32, c.batch, c.steps, c.width)
		tensortest.Eval(a, b)
		h, _ := ssm.Scan(a, b, ssm.ScanOptions{Reverse: c.reverse})
		tensortest.Eval(h)
		for _, row := range []int{0, c.batch - 1} {
			alone, _ := ssm.Scan(a.Slice(0, row, row+1), b.Slice(0, row, row+1), ssm.ScanOptions{Reverse: c.reverse})
			tensortest.Close(t, fmt.Sprint("row ", row), h.Slice(0, row, row+1), alone, 1e-6)
		}
	})
}

func TestScanKeepsItsBits(t *testing.T) {
	eachCaseOf(t, 0, []gatedCase{{1, 4200, 20, kiln.F32, true, true, false}, {9, 30, 70, kiln.BF16, true, false, true}},
		func(t *testing.T, d *kiln.Device, c gatedCase) { tensortest.KeepsItsBits(t, d, c.call, c.inputs()...) })
}

func TestScanHasHigherDerivatives(t *testing.T) {
	for _, c := range []gatedCase{{2, 11, 3, kiln.F64, true, true, false}, {1, 4, 3, kiln.F64, true, true, true}} {
		in := c.inputs()
		tensortest.CheckGradients(t, 3, func(x []*kiln.Tensor) []*kiln.Tensor { return c.call(append(x[:3:3], in[3])) }, in[:3]...)
	}
}

func TestScanOfTransposedInputs(t *testing.T) {
	c := gatedCase{2, 21, 18, kiln.F32, false, false, false}
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		tensortest.SkipIfCompilerIsSlow(t, d)
		in := c.inputs()
		stored := func(x *kiln.Tensor) *kiln.Tensor {
			return tensortest.OnHost(x.Permute(2, 0, 1)).To(d).Permute(1, 2, 0)
		}
		got, _ := ssm.Scan(stored(in[0]), stored(in[1]), ssm.ScanOptions{})
		tensortest.Close(t, "h", got, c.call(in)[0], 1e-6)
	})
}

func TestScanOfANarrowViewPast31Bits(t *testing.T) {
	const rows, stride = 65_537, 32_768 // the last row starts at 2^31
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		tensortest.SkipIfCompilerIsSlow(t, d)
		rowNumbers := kiln.Arange(kiln.I64, rows*stride).To(d).Reshape(1, rows, stride).Slice(2, 0, 1).Cast(kiln.F32).Div(stride)
		h, _ := ssm.Scan(kiln.Zeros(kiln.F32, 1, rows, 1), rowNumbers, ssm.ScanOptions{})
		tensortest.Identical(t, "h", h, kiln.Arange(kiln.F32, rows).Reshape(1, rows, 1))
	})
}

func TestScanCompilesOnceForAllSizes(t *testing.T) {
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		tensortest.SkipIfCompilerIsSlow(t, d)
		var inputs [][]*kiln.Tensor
		for _, size := range [][2]int{{2, 70}, {3, 131}, {5, 200}} {
			inputs = append(inputs, gatedCase{size[0], size[1], 32, kiln.F32, true, false, false}.inputs())
		}
		tensortest.CompilesOnce(t, d, gatedCase{}.call, inputs...)
	})
}

// column returns values as one sequence of width one.
func column(d *kiln.Device, values ...float32) *kiln.Tensor {
	return kiln.FromSlice(values, 1, len(values), 1).To(d)
}

func TestScanIsExactOnSmallSequences(t *testing.T) {
	type row = []float32
	inf, nan := float32(math.Inf(1)), float32(math.NaN())
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		for name, c := range map[string]struct{ a, b, h, db row }{
			"impulse":     {row{.5, .5, .5, .5, .5}, row{1, 0, 0, 0, 0}, row{1, .5, .25, .125, .0625}, row{1.9375, 1.875, 1.75, 1.5, 1}},
			"ones":        {row{.5, .5, .5, .5, .5}, row{1, 1, 1, 1, 1}, row{1, 1.5, 1.75, 1.875, 1.9375}, row{1.9375, 1.875, 1.75, 1.5, 1}},
			"closed gate": {row{.5, .5, 0, .5, 1}, row{1, 1, 1, 1, 0}, row{1, 1.5, 1, 1.5, 1.5}, row{1.5, 1, 2, 2, 1}},
			"padding":     {row{.5, 1, .5, 1, 1}, row{1, 0, 1, 0, 0}, row{1, 1, 1.5, 1.5, 1.5}, row{3.5, 2.5, 3, 2, 1}},
			"not finite":  {row{1, 0, 1, 0, .5}, row{inf, 1, nan, 2, 1}, row{inf, 1, nan, 2, 2}, row{1, 2, 1, 1.5, 1}},
		} {
			out, grads := kiln.VJP(func(in []*kiln.Tensor) []*kiln.Tensor {
				return gatedCase{}.call([]*kiln.Tensor{column(d, c.a...), in[0], nil, nil})
			}, []*kiln.Tensor{column(d, c.b...)}, []*kiln.Tensor{column(d, 1, 1, 1, 1, 1), nil})
			tensortest.Close(t, name, out[0], column(d, c.h...), 0)
			tensortest.Close(t, name+": the last state", out[1], kiln.FromSlice(c.h[4:], 1, 1), 0)
			tensortest.Close(t, name+": db", grads[0], column(d, c.db...), 0)
		}
	})
}

// Products of gates over a chunk underflow, overflow or meet a zero, where no single step does harm.
func TestScanJoinsChunksOfExtremeGates(t *testing.T) {
	const steps = 4500
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		scan := func(a, b []float32) *kiln.Tensor {
			h, _ := ssm.Scan(column(d, a...), column(d, b...), ssm.ScanOptions{})
			return h
		}
		filled := func(v float32) []float32 { return slices.Repeat([]float32{v}, steps) }
		tensortest.Close(t, "strong decay", scan(filled(float32(math.Exp(-30))), filled(1)), column(d, filled(1)...), 0)
		tensortest.Close(t, "growth from zero", scan(filled(1e9), filled(0)), column(d, filled(0)...), 0)

		a, b, want := filled(1), filled(0), filled(7)
		b[0], a[1300], b[1300] = float32(math.Inf(1)), 0, 7
		copy(want, filled(b[0])[:1300])
		tensortest.Close(t, "a closed gate", scan(a, b), column(d, want...), 0)
	})
}

func TestScanKeepsItsStateWideIn16Bits(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		var state *kiln.Tensor
		one := kiln.Ones(kiln.BF16, 1, 1, 1).To(d)
		for range 1000 {
			_, state = ssm.Scan(one, one, ssm.ScanOptions{State: state})
			tensortest.Eval(state)
		}
		tensortest.Identical(t, "the state", state, kiln.Full(kiln.F32, 1000, 1, 1))
	})
}

func TestScanMisuseIsNamed(t *testing.T) {
	x := kiln.Zeros(kiln.F32, 2, 3, 4)
	fails := func(a, b *kiln.Tensor, o ssm.ScanOptions, phrases ...string) {
		t.Helper()
		golden.Fails(t, kiln.Try(func() { ssm.Scan(a, b, o) }), append(phrases, "ssm.Scan")...)
	}
	fails(x, nil, ssm.ScanOptions{}, "nil")
	fails(x.Index(0, 0), x.Index(0, 0), ssm.ScanOptions{}, "[3 4]", "[B, T, D]")
	fails(x, x.Slice(2, 0, 1), ssm.ScanOptions{}, "[2 3 4]", "[2 3 1]")
	fails(x, x.Cast(kiln.I32), ssm.ScanOptions{}, "floats", "i32")
	fails(x, x, ssm.ScanOptions{State: x.Index(2, 0)}, "state", "[2 3]", "[2 4]")
	fails(x, x, ssm.ScanOptions{State: x.Index(1, 0).Cast(kiln.I32)}, "state", "floats")
	fails(x, x, ssm.ScanOptions{Starts: x.Index(1, 0)}, "Starts", "[2 4]", "[2 3]")
}
