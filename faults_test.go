package kiln_test

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/kernel"
)

// These are faults that other frameworks have shipped.

func TestConcatGradientAfterAConstant(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		_, grads := kiln.VJP(func(in []*kiln.Tensor) []*kiln.Tensor {
			return []*kiln.Tensor{kiln.Concat(0, vectorOf[float32](1, 2), in[0])}
		}, []*kiln.Tensor{vectorOf[float32](5).To(d)}, []*kiln.Tensor{vectorOf[float32](10, 20, 30).To(d)})
		tensortest.Identical(t, "the gradient", grads[0], vectorOf[float32](30))
	})
}

func TestActivationsDoNotOverflow(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		x := vectorOf[float32](-30, 0, 100).To(d)
		_, grads := kiln.Grad(func(in []*kiln.Tensor) *kiln.Tensor { return in[0].Softplus().Sum() }, x)
		tensortest.CloseEach(t, "softplus", x.Softplus(), vectorOf(math.Exp(-30), math.Ln2, 100), 1e-6, 0)
		tensortest.CloseEach(t, "its gradient", grads[0], vectorOf(math.Exp(-30), 0.5, 1), 1e-6, 0)
		tensortest.Identical(t, "tanh", vectorOf[float32](44, 100, -100).To(d).Tanh(), vectorOf[float32](1, 1, -1))
	})
}

func TestFusedLayerWithOneOutputColumn(t *testing.T) {
	layer := func(x, w *kiln.Tensor) *kiln.Tensor { return x.MatMul(w).Add(1).ReLU() }
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		for _, d := range []*kiln.Device{d, d.Unfused()} {
			x := tabulate(func(i int) float32 { return float32(i) }, 5, 3).To(d)
			w := vectorOf[float32](1, 1, 1).Reshape(3, 1)
			tensortest.Identical(t, "one layer", layer(x, w), vectorOf[float32](4, 13, 22, 31, 40).Reshape(5, 1))
			tensortest.Identical(t, "three layers", layer(layer(layer(x, w), w.T()), w), vectorOf[float32](16, 43, 70, 97, 124).Reshape(5, 1))
		}
	})
}

func TestConstantsKeepEveryBit(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		tensortest.Identical(t, "f32", vectorOf[float32](1).To(d).Mul(1.0/3), vectorOf(math.Float32frombits(0x3eaaaaab)))
		tensortest.Identical(t, "f64", vectorOf(1.0).To(d).Mul(1.0/3), vectorOf(math.Float64frombits(0x3fd5555555555555)))
	})
}

func TestLaunchesOfManyTasks(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		elements, rows := tensortest.Scaled(d, 16_776_961, 2_200_001), 65_536
		zeros, ones := kiln.FromSlice(make([]uint8, elements)), bytes.Repeat([]byte{1}, elements)
		equalRows := kiln.FromSlice(slices.Repeat([]float32{1, 2, 3, 4, 5, 6, 7, 8}, rows), rows, 8).To(d)
		if !bytes.Equal(zeros.To(d).Add(1).Bytes(), ones) {
			t.Error("not every sum is 1")
		}
		got := equalRows.Softmax(1)
		if !bytes.Equal(got.Bytes(), bytes.Repeat(equalRows.Index(0, 0).Softmax(0).Bytes(), rows)) {
			t.Error("the rows differ")
		}
	})
}

// eachFusingDevice is for tests of vast tensors that must never be stored.
func eachFusingDevice(t *testing.T, test func(t *testing.T, d *kiln.Device)) {
	t.Setenv("KILN_FUSE", "1")
	tensortest.EachDeviceAlone(t, test)
}

func TestPositionsPast31Bits(t *testing.T) {
	const rows, columns = 65_537, 32_768 // the last row starts at 2^31
	eachFusingDevice(t, func(t *testing.T, d *kiln.Device) {
		positions := kiln.Arange(kiln.I64, rows*columns).To(d).Reshape(rows, columns)
		starts := tabulate(func(i int) int64 { return int64(i) * columns }, rows)
		tensortest.Identical(t, "a column", positions.Index(1, 0), starts)
		// Undoing a transposition divides positions.
		const last = rows*columns - 1
		tensortest.Identical(t, "the transpose", positions.T().Reshape(-1).Slice(0, last-1, last+1), vectorOf[int64](last-columns, last))
	})
}

// marginOp puts its input at the left of rows that are this wide. It leaves the
// rest unwritten, so that the system never has to find pages for it.
type marginOp struct{ width int }

func (op marginOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	return []*kiln.Tensor{in[0].Pad(1, 0, op.width-in[0].Dim(1))}
}

func (marginOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	k.Each(in[0].Shape(), func(at kernel.Index) { out[0].Store(in[0].Load(at...), at...) })
}

func TestOffsetsPast31Bits(t *testing.T) {
	const rows, columns, width = 33, 19, 1 << 26 // the last row starts at 2^31
	tensortest.EachDeviceAlone(t, func(t *testing.T, d *kiln.Device) {
		for _, dtype := range []kiln.DType{kiln.U8, kiln.BF16, kiln.F32} {
			narrow := tabulate(func(i int) uint8 { return uint8(i % 251) }, rows, columns).Cast(dtype).To(d)
			wide := kiln.Apply(marginOp{width}, narrow)[0]
			if err := kiln.Eval(wide); err != nil {
				golden.Fails(t, err, "out of memory")
				t.Skip(err)
			}
			view, last := wide.Slice(1, 0, columns), vectorOf[int32](rows-1)
			for name, f := range map[string]func(x *kiln.Tensor) *kiln.Tensor{
				"the last row":   func(x *kiln.Tensor) *kiln.Tensor { return x.Index(0, -1) },
				"a column":       func(x *kiln.Tensor) *kiln.Tensor { return x.Index(1, 0) },
				"the transpose":  func(x *kiln.Tensor) *kiln.Tensor { return x.Flip(0).T() },
				"row sums":       func(x *kiln.Tensor) *kiln.Tensor { return x.Sum(1) },
				"running sums":   func(x *kiln.Tensor) *kiln.Tensor { return x.CumSum(1) },
				"a product":      func(x *kiln.Tensor) *kiln.Tensor { return x.T().MatMul(x) },
				"a row taken":    func(x *kiln.Tensor) *kiln.Tensor { return x.Take(0, last) },
				"elements taken": func(x *kiln.Tensor) *kiln.Tensor { return x.Index(1, 0).Take(0, kiln.Arange(kiln.I32, rows).Flip(0)) },
			} {
				tensortest.Identical(t, name+" in "+dtype.String(), f(view), f(narrow))
			}
		}
	})
}

func TestCumProdGradientAtZero(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		_, grads := kiln.Grad(func(in []*kiln.Tensor) *kiln.Tensor { return in[0].CumProd(0).Sum() }, vectorOf[float32](3, 0, 2).To(d))
		tensortest.Close(t, "the gradient", grads[0], vectorOf[float32](1, 9, 0), 0)
	})
}

func TestVarianceBesideALargeMean(t *testing.T) {
	tensortest.Identical(t, "the variance", vectorOf[float32](10000, 10001, 10002, 10003).Var(kiln.Population), kiln.Scalar(kiln.F32, 1.25))
}
