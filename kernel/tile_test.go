package kernel_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/cpu"
	"github.com/kiln/kiln/internal/cpu/interp"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/internal/kerneltest"
	_ "github.com/kiln/kiln/internal/tensortest" // for the drivers that it imports
	"github.com/kiln/kiln/internal/testdevices"
	"github.com/kiln/kiln/kernel"
)

func eachGPU(t *testing.T, test func(t *testing.T, d device.Device)) {
	devices, err := testdevices.Selected()
	if err != nil {
		t.Fatal(err)
	}
	for _, d := range devices {
		if d.Target().GPU {
			t.Run(testdevices.TestName(d), func(t *testing.T) { test(t, d) })
		}
	}
}

// smallIntegers returns numbers whose products and sums are exact in every type.
func smallIntegers(n, seed int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32((i*i+seed*i)%251%7 - 3)
	}
	return values
}

// convertedTo returns a copy of a matrix in memory of another type.
func convertedTo(k *kernel.Builder, t kernel.DType, from *kernel.Buffer) *kernel.Buffer {
	to := k.Temp(t, from.Shape()...)
	k.Each(from.Shape(), func(at kernel.Index) { to.Store(from.Load(at...), at...) })
	return to
}

// staged begins to copy a matrix to shared memory, filled with zeros to the given extents.
func staged(k *kernel.Builder, from *kernel.Buffer, rows, columns int) kernel.Matrix {
	to := k.Local(from.DType(), rows, columns+8).Plane().Slice(0, 0, rows, columns)
	k.Copy(to, from.Plane().Clip(from.Dim(0), from.Dim(1)).Slice(0, 0, rows, columns))
	return to
}

func usedOps(p *ir.Program) (ops []ir.Op) {
	for _, phase := range p.Phases {
		ir.Walk(phase.Kernel.Body, func(in *ir.Instr) { ops = append(ops, in.Op) })
	}
	return ops
}

// The kernel finds (a·bᵀ + the row's number)·b and its rows' sums, which takes
// factors from memory in both orders and from registers.
func TestTileProducts(t *testing.T) {
	const rows, inner, side = 59, 21, 32
	for _, c := range []struct {
		dtype   kernel.DType
		columns int // whole pieces of 16 bytes, or not
	}{{kernel.BF16, 24}, {kernel.F16, 24}, {kernel.BF16, 19}, {kernel.F32, 24}} {
		a, b := smallIntegers(rows*c.columns, 1), smallIntegers(inner*c.columns, 2)
		want, wantSums := make([]float32, len(a)), make([]float32, rows)
		for i := range rows {
			for j := range inner {
				first := float32(i % side)
				for p := range c.columns {
					first += a[i*c.columns+p] * b[j*c.columns+p]
				}
				for p := range c.columns {
					want[i*c.columns+p] += first * b[j*c.columns+p]
					wantSums[i] += first * b[j*c.columns+p]
				}
			}
		}
		body := func(k *kernel.Builder, args []*kernel.Buffer) {
			a, b := convertedTo(k, c.dtype, args[0]), convertedTo(k, c.dtype, args[1])
			k.Groups(kernel.Group{Grid: []int{1}, Subgroups: 2}, func(_ kernel.Index, subgroup kernel.Value) {
				a, b, top := staged(k, a, 2*side, side), staged(k, b, side, side), subgroup.Mul(side)
				k.Commit()
				k.Await(0)
				k.Barrier()
				first, second := k.NewTile(c.dtype, side, side), k.NewTile(c.dtype, side, side)
				first.Set(func(e kernel.Element) kernel.Value { return e.Row.Cast(kernel.F32) })
				first.AddProduct(a.Slice(top, 0, side, side), b.T())
				second.AddProduct(first, b)
				second.Store(args[2].Plane().Clip(rows, c.columns).Slice(top, 0, side, side))
				second.SumRows(func(e kernel.Element, total kernel.Value) kernel.Value { return total.Add(second.At(e)) },
					func(sum, i kernel.Value) { k.If(i.Add(top).Less(rows), func() { args[3].Store(sum, i.Add(top)) }) })
			})
		}
		t.Run(fmt.Sprint(c.dtype, c.columns), func(t *testing.T) {
			eachGPU(t, func(t *testing.T, d device.Device) {
				got, sums := make([]float32, len(want)), make([]float32, rows)
				args := []kerneltest.Arg{
					kerneltest.In(kernel.F32, a, rows, c.columns), kerneltest.In(kernel.F32, b, inner, c.columns),
					kerneltest.Out(kernel.F32, got, rows, c.columns), kerneltest.Out(kernel.F32, sums, rows),
				}
				if err := kerneltest.Run(t, d, body, args...); err != nil || !slices.Equal(got, want) || !slices.Equal(sums, wantSums) {
					t.Errorf("got %v and sums %v, %v; want %v and %v", got, sums, err, want, wantSums)
				}
				ops, special := usedOps(kerneltest.Compile(t, d, body, args...).Program), d.Target().TensorCores
				if slices.Contains(ops, ir.Fetch) != (special && c.columns == 24) || slices.Contains(ops, ir.FMA) == (special && c.dtype != kernel.F32) {
					t.Error("the kernel does not use the hardware that suits it")
				}
			})
		})
	}
}

func TestCopyLooksThroughViewsOnly(t *testing.T) {
	const rows, columns = 5, 32
	data := smallIntegers(rows*2*columns, 3)
	for name, c := range map[string]struct {
		column  func(j kernel.Value) kernel.Value
		factor  int
		want    func(j int) int
		fetched bool
	}{
		"aligned":    {func(j kernel.Value) kernel.Value { return j.Add(4) }, 1, func(j int) int { return j + 4 }, true},
		"misaligned": {func(j kernel.Value) kernel.Value { return j.Add(3) }, 1, func(j int) int { return j + 3 }, false},
		"strided":    {func(j kernel.Value) kernel.Value { return j.Mul(2) }, 1, func(j int) int { return 2 * j }, false},
		"with gaps":  {func(j kernel.Value) kernel.Value { return j.Add(j.Div(2).Mod(2).Mul(4)) }, 1, func(j int) int { return j + j/2%2*4 }, false},
		"computed":   {func(j kernel.Value) kernel.Value { return j }, 3, func(j int) int { return j }, false},
	} {
		body := func(k *kernel.Builder, args []*kernel.Buffer) {
			view := k.Source("view", kernel.F32, []int{rows, columns}, func(at kernel.Index) kernel.Value {
				v := args[0].Load(at[0], c.column(at[1]))
				if c.factor != 1 {
					v = v.Mul(c.factor)
				}
				return v
			})
			k.Groups(kernel.Group{Grid: []int{1}, Subgroups: 3}, func(kernel.Index, kernel.Value) {
				shared := staged(k, view, rows, columns)
				k.Commit()
				k.Await(0)
				k.Barrier()
				k.Copy(args[1].Plane(), shared)
			})
		}
		t.Run(name, func(t *testing.T) {
			eachGPU(t, func(t *testing.T, d device.Device) {
				got, want := make([]float32, rows*columns), make([]float32, rows*columns)
				for i := range want {
					want[i] = data[i/columns*2*columns+c.want(i%columns)] * float32(c.factor)
				}
				args := []kerneltest.Arg{kerneltest.In(kernel.F32, data, rows, 2*columns), kerneltest.Out(kernel.F32, got, rows, columns)}
				if err := kerneltest.Run(t, d, body, args...); err != nil || !slices.Equal(got, want) {
					t.Errorf("got %v, %v; want %v", got, err, want)
				}
				if fetched := slices.Contains(usedOps(kerneltest.Compile(t, d, body, args...).Program), ir.Fetch); fetched != (c.fetched && d.Target().TensorCores) {
					t.Errorf("copying in the background is %v", fetched)
				}
			})
		})
	}
}

func TestCopyChecksOnlyTheValuesThatItStores(t *testing.T) {
	eachGPU(t, func(t *testing.T, d device.Device) {
		got := make([]int32, 4)
		err := kerneltest.Run(t, d, func(k *kernel.Builder, args []*kernel.Buffer) {
			quotients := k.Sink("div", kernel.I32, args[1].Shape(), func(v kernel.Value, at kernel.Index) {
				args[1].Store(k.Const(kernel.I32, 12).Div(v), at...)
			})
			k.Groups(kernel.Group{Grid: []int{1}, Subgroups: 1}, func(kernel.Index, kernel.Value) { k.Copy(quotients.Plane(), args[0].Plane()) })
		}, kerneltest.In(kernel.I32, []int32{1, 2, 3, 4}, 1, 4), kerneltest.Out(kernel.I32, got, 1, 4))
		if err != nil || !slices.Equal(got, []int32{12, 6, 4, 3}) {
			t.Errorf("got %v, %v", got, err)
		}
	})
}

func TestTheInterpreterShowsWhatIsNotWaitedFor(t *testing.T) {
	d, err := cpu.Open("simt")
	if err != nil {
		t.Fatal(err)
	}
	for missing, wait := range map[string]func(k *kernel.Builder){
		"":           func(k *kernel.Builder) { k.Commit(); k.Commit(); k.Await(1); k.Barrier() },
		"commit":     func(k *kernel.Builder) { k.Await(0); k.Barrier() },
		"await":      func(k *kernel.Builder) { k.Commit(); k.Barrier() },
		"last batch": func(k *kernel.Builder) { k.Commit(); k.Await(1); k.Barrier() },
		"barrier":    func(k *kernel.Builder) { k.Commit(); k.Await(0) },
	} {
		got := make([]float32, 16*16)
		err := kerneltest.Run(t, d, func(k *kernel.Builder, args []*kernel.Buffer) {
			k.Groups(kernel.Group{Grid: []int{1}, Subgroups: 2}, func(kernel.Index, kernel.Value) {
				shared := staged(k, args[0], 16, 16)
				wait(k)
				k.Copy(args[1].Plane(), shared.T())
			})
		}, kerneltest.In(kernel.F32, smallIntegers(len(got), 1), 16, 16), kerneltest.Out(kernel.F32, got, 16, 16))
		if spoilt := slices.ContainsFunc(got, func(x float32) bool { return math.IsNaN(float64(x)) }); err != nil || spoilt != (missing != "") {
			t.Errorf("without %q: NaNs %v, error %v", missing, spoilt, err)
		}
	}
}

func TestRoughFunctions(t *testing.T) {
	functions := []struct {
		name  string
		rough func(kernel.Value) kernel.Value
		exact func(float64) float64
	}{
		{"exp", kernel.Value.RoughExp, math.Exp},
		{"exp2", kernel.Value.RoughExp2, math.Exp2},
		{"sigmoid", kernel.Value.RoughSigmoid, func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }},
		{"softplus", kernel.Value.RoughSoftplus, func(x float64) float64 { return math.Log1p(math.Exp(x)) }},
	}
	eachGPU(t, func(t *testing.T, d device.Device) {
		x, got := make([]float32, 320), make([]float32, 320*len(functions))
		for i := range x {
			x[i] = 0.53*float32(i) - 85
		}
		x[0] = float32(math.Inf(-1))
		err := kerneltest.Run(t, d, func(k *kernel.Builder, args []*kernel.Buffer) {
			k.Each(args[0].Shape(), func(at kernel.Index) {
				for n, f := range functions {
					args[1].Store(f.rough(args[0].Load(at...)), k.Int(n), at[0])
				}
			})
		}, kerneltest.In(kernel.F32, x, len(x)), kerneltest.Out(kernel.F32, got, len(functions), len(x)))
		for i, y := range got {
			f, x := functions[i/len(x)], x[i%len(x)]
			if want := f.exact(float64(x)); err != nil || !(math.Abs(float64(y)-want) <= want*0x1p-16) {
				t.Fatalf("%s(%v) = %v, %v; want %v", f.name, x, y, err, want)
			}
		}
	})
}

func TestRoughSinCosPi(t *testing.T) {
	eachGPU(t, func(t *testing.T, d device.Device) {
		x, sines, cosines := make([]float32, 257), make([]float32, 257), make([]float32, 257)
		for i := range x {
			x[i] = float32(i)/128 - 1
		}
		err := kerneltest.Run(t, d, func(k *kernel.Builder, args []*kernel.Buffer) {
			k.Each(args[0].Shape(), func(at kernel.Index) {
				sin, cos := args[0].Load(at...).RoughSinCosPi()
				args[1].Store(sin, at...)
				args[2].Store(cos, at...)
			})
		}, kerneltest.In(kernel.F32, x, len(x)), kerneltest.Out(kernel.F32, sines, len(x)), kerneltest.Out(kernel.F32, cosines, len(x)))
		for i := range x {
			sin, cos := math.Sincos(math.Pi * float64(x[i]))
			if err != nil || !(max(math.Abs(float64(sines[i])-sin), math.Abs(float64(cosines[i])-cos)) <= 0x1p-19) {
				t.Fatalf("at %vπ got %v and %v, %v; want %v and %v", x[i], sines[i], cosines[i], err, sin, cos)
			}
		}
	})
}

// The kernel swaps the columns of each pair, and then sums every column.
func TestTileColumns(t *testing.T) {
	const rows, columns = 32, 48
	data := smallIntegers(rows*columns, 1)
	eachGPU(t, func(t *testing.T, d device.Device) {
		for _, period := range []int{1, 4} {
			got, want := make([]float32, period*columns), make([]float32, period*columns)
			for i, x := range data {
				want[(i^1)%len(want)] += x
			}
			err := kerneltest.Run(t, d, func(k *kernel.Builder, args []*kernel.Buffer) {
				k.Groups(kernel.Group{Grid: []int{1}, Subgroups: 1}, func(kernel.Index, kernel.Value) {
					tile := args[0].Plane().Tile()
					tile.EachPair(func(left, right kernel.Element) {
						a, b := tile.At(left), tile.At(right)
						tile.Put(left, b)
						tile.Put(right, a)
					})
					tile.SumColumns(period, args[1].Plane().Store)
				})
			}, kerneltest.In(kernel.F32, data, rows, columns), kerneltest.Out(kernel.F32, got, period, columns))
			if err != nil || !slices.Equal(got, want) {
				t.Errorf("with period %d got %v, %v; want %v", period, got, err, want)
			}
		}
	})
}

func TestTileMisuse(t *testing.T) {
	for want, misuse := range map[string]func(k *kernel.Builder, m kernel.Matrix){
		"multiples of 16":      func(k *kernel.Builder, _ kernel.Matrix) { k.NewTile(kernel.F32, 16, 8) },
		"has no 16×32 slice":   func(k *kernel.Builder, _ kernel.Matrix) { k.NewTile(kernel.F32, 16, 16).Slice(0, 0, 16, 32) },
		"of 16×32 and 16×32":   func(_ *kernel.Builder, m kernel.Matrix) { m.Tile().AddProduct(m, m) },
		"stored to a 32×16":    func(_ *kernel.Builder, m kernel.Matrix) { m.Tile().Store(m.T()) },
		"copied to a 32×16":    func(k *kernel.Builder, m kernel.Matrix) { k.Copy(m.T(), m) },
		"cannot be rearranged": func(_ *kernel.Builder, m kernel.Matrix) { m.Clip(1, 1).Rearrange(1, 1, nil) },
		"where all lanes run":  func(k *kernel.Builder, m kernel.Matrix) { k.If(k.Lane().Less(3), func() { k.Copy(m, m) }) },
	} {
		err := errs.Try(func() {
			kernel.Build("test", interp.GPU, nil, func(k *kernel.Builder, _ []*kernel.Buffer) {
				k.Groups(kernel.Group{Grid: []int{1}, Subgroups: 1}, func(kernel.Index, kernel.Value) {
					misuse(k, k.Local(kernel.BF16, 16, 32).Plane())
				})
			})
		})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one that says %q", err, want)
		}
	}
}
