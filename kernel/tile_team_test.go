package kernel_test

import (
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/internal/kerneltest"
	"github.com/kiln/kiln/kernel"
)

// product returns a·b for row-major matrices, of which b has so many columns.
func product(a, b []float32, columns int) []float64 {
	depth := len(b) / columns
	sums := make([]float64, len(a)/depth*columns)
	for n := range sums {
		for p := range depth {
			sums[n] += float64(a[n/columns*depth+p]) * float64(b[p*columns+n%columns])
		}
	}
	return sums
}

// A team finds a·b twice over, with b laid out in each way, and passes it on through shared memory.
func TestTeamProducts(t *testing.T) {
	const rows, depth, columns = 64, 64, 128
	a, b := smallIntegers(rows*depth, 1), smallIntegers(depth*columns, 2)
	for i := range b {
		b[i] = max(min(b[i], 1), -1) // so that bf16 holds the sums
	}
	inBlocks := func(loop *kernel.Pipeline, dtype kernel.DType, rows, columns int) kernel.Matrix {
		return loop.Matrix(dtype, 1, rows*columns).Rearrange(rows, columns, func(i, j kernel.Value) (_, _ kernel.Value) {
			return i.Mul(0), i.Div(8).Mul(8 * columns).Add(j.Div(8).Mul(64)).Add(i.Mod(8).Mul(8)).Add(j.Mod(8))
		})
	}
	padded := func(loop *kernel.Pipeline, dtype kernel.DType, rows, columns int) kernel.Matrix {
		return loop.Matrix(dtype, rows, columns+8).Slice(0, 0, rows, columns)
	}
	for name, c := range map[string]struct {
		dtype              kernel.DType
		room               func(loop *kernel.Pipeline, dtype kernel.DType, rows, columns int) kernel.Matrix
		transposed, inTeam bool
	}{
		"swizzled":             {kernel.BF16, (*kernel.Pipeline).Matrix, false, true},
		"swizzled, transposed": {kernel.F16, (*kernel.Pipeline).Matrix, true, true},
		"blocks":               {kernel.F16, inBlocks, false, true},
		"blocks, transposed":   {kernel.BF16, inBlocks, true, true},
		"padded":               {kernel.BF16, padded, false, false},
	} {
		body := func(k *kernel.Builder, args []*kernel.Buffer) {
			k.Groups(kernel.Group{Grid: []int{1}, Subgroups: kernel.TeamSubgroups}, func(_ kernel.Index, subgroup kernel.Value) {
				loop, top := k.NewPipeline(k.Int(0), 0), subgroup.Mul(kernel.TileSide)
				b, result := c.room(loop, c.dtype, depth, columns), loop.Matrix(c.dtype, columns, rows).T()
				if c.transposed {
					b = c.room(loop, c.dtype, columns, depth).T()
				}
				k.Copy(b, args[1].Plane())
				k.Barrier()
				a, sum := args[0].Plane().Slice(top, 0, kernel.TileSide, depth), k.NewTile(c.dtype, kernel.TileSide, columns)
				sum.AddTeamProduct(a, b)
				sum.AddTeamProduct(a.Tile(), b)
				sum.Set(func(e kernel.Element) kernel.Value { return sum.At(e).Mul(0.5) })
				sum.Store(result.Slice(top, 0, kernel.TileSide, columns))
				k.Barrier()
				k.Copy(args[2].Plane(), result)
			})
		}
		t.Run(name, func(t *testing.T) {
			eachGPU(t, func(t *testing.T, d device.Device) {
				if !d.Target().TensorCores {
					t.Skip("without tensor cores it is AddProduct")
				}
				got := make([]float32, rows*columns)
				args := []kerneltest.Arg{kerneltest.In(kernel.F32, a, rows, depth), kerneltest.In(kernel.F32, b, depth, columns), kerneltest.Out(kernel.F32, got, rows, columns)}
				err := kerneltest.Run(t, d, body, args...)
				if want := product(a, b, columns); err != nil || !slices.EqualFunc(got, want, func(x float32, y float64) bool { return float64(x) == y }) {
					t.Errorf("got %v, %v; want %v", got, err, want)
				}
				if inTeam := slices.Contains(usedOps(kerneltest.Compile(t, d, body, args...).Program), ir.TeamMultiply); inTeam != (c.inTeam && d.Target().Teams) {
					t.Errorf("multiplying as a team is %v", inTeam)
				}
			})
		})
	}
}

// The factors are positive, so that any bias in the rounding adds up.
func TestSplitProductsKeepThePrecisionOfF32(t *testing.T) {
	const rows, depth, columns = 16, 48, 16
	a, b := make([]float32, rows*depth), make([]float32, depth*columns)
	for i := range a {
		a[i], b[i] = float32(1.5+math.Sin(float64(i))), float32(1.5+math.Cos(float64(3*i)))
	}
	eachGPU(t, func(t *testing.T, d device.Device) {
		got := make([]float32, rows*columns)
		err := kerneltest.Run(t, d, func(k *kernel.Builder, args []*kernel.Buffer) {
			k.Groups(kernel.Group{Grid: []int{1}, Subgroups: 1, SplitF32: true}, func(kernel.Index, kernel.Value) {
				sum := k.NewTile(kernel.F32, rows, columns)
				sum.AddProduct(args[0].Plane(), args[1].Plane())
				sum.Store(args[2].Plane())
			})
		}, kerneltest.In(kernel.F32, a, rows, depth), kerneltest.In(kernel.F32, b, depth, columns), kerneltest.Out(kernel.F32, got, rows, columns))
		for i, want := range product(a, b, columns) {
			if err != nil || !(math.Abs(float64(got[i])-want) <= 0x1p-21*want) {
				t.Fatalf("element %d is %v, %v; want %v", i, got[i], err, want)
			}
		}
	})
}
