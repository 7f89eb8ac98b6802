package ssm

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/tensortest"
)

// scanRunner solves scanProblems through the public API.
type scanRunner struct {
	*testing.T
	device *kiln.Device
	dtype  kiln.DType
}

// eachScanRunner runs a test in f32 with the kernels of each device,
// and with the definition.
func eachScanRunner(t *testing.T, test func(r scanRunner)) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		tensortest.SkipIfCompilerIsSlow(t, d)
		test(scanRunner{t, d, kiln.F32})
	})
	t.Run("definition", func(t *testing.T) {
		r := fastestScanRunner(t)
		r.device = r.device.Unkerneled()
		test(r)
	})
}

func fastestScanRunner(t *testing.T) scanRunner {
	device, err := kiln.OpenDevice("cpu")
	if err != nil {
		t.Fatal(err)
	}
	return scanRunner{t, device, kiln.F32}
}

func (r scanRunner) tensor(values []float64, shape []int) *kiln.Tensor {
	if values == nil {
		return nil
	}
	t := tensortest.OnHost(kiln.FromSlice(values, shape...).Cast(r.dtype)).To(r.device)
	tensortest.Eval(t)
	return t
}

func (r scanRunner) operands(p scanProblem) (in [scanOperands]*kiln.Tensor) {
	for operand, values := range p.in {
		in[operand] = r.tensor(values, p.shape(operand))
	}
	return in
}

func callSSD(in [scanOperands]*kiln.Tensor) (y, state *kiln.Tensor) {
	return SSD(SSDInputs{in[scanX], in[scanDt], in[scanLogDecay], in[scanB], in[scanC], in[scanD], in[scanState]})
}

// solve returns the gradients of the wanted operands, or of all if none is named.
func (r scanRunner) solve(p scanProblem, wanted ...int) (y, state *kiln.Tensor, grads [scanOperands]*kiln.Tensor) {
	in := r.operands(p)
	var operands []int
	var tracked []*kiln.Tensor
	for operand, t := range in {
		if t != nil && (wanted == nil || slices.Contains(wanted, operand)) {
			operands, tracked = append(operands, operand), append(tracked, t)
		}
	}
	outGrads := []*kiln.Tensor{r.tensor(p.dy, p.shape(scanX)), r.tensor(p.dState, p.shape(scanState))}
	if p.dState != nil {
		outGrads[1] = outGrads[1].Cast(stateDType(r.dtype))
	}
	_, found := kiln.VJP(func(tracked []*kiln.Tensor) []*kiln.Tensor {
		for i, operand := range operands {
			in[operand] = tracked[i]
		}
		y, state = callSSD(in)
		return []*kiln.Tensor{y, state}
	}, tracked, outGrads)
	tensortest.Eval(append(found, y, state)...)
	for i, operand := range operands {
		grads[operand] = found[i]
	}
	return y, state, grads
}

// check compares everything with the token-by-token recurrence.
func (r scanRunner) check(p scanProblem, wanted ...int) {
	r.Helper()
	y, state, grads := r.solve(p, wanted...)
	wantY, wantState, wantGrads := p.solve()
	label := fmt.Sprintf("%v X%v B%v ", r.dtype, p.shape(scanX), p.shape(scanB))
	if y.DType() != r.dtype || state.DType() != stateDType(r.dtype) {
		r.Errorf("%sgives dtypes %v and %v", label, y.DType(), state.DType())
	}
	r.near(label+"y", y, wantY)
	if tensortest.IsGPU(r.device) { // tensor cores round what they add to the state
		r.nearIn(r.dtype, label+"state", state, wantState)
	} else {
		r.near(label+"state", state, wantState)
	}
	for operand, grad := range grads {
		if grad != nil {
			r.near(label+"d"+scanOperandNames[operand], grad, wantGrads[operand])
		}
	}
}

// near allows rounding errors in proportion to the largest expected value.
func (r scanRunner) near(name string, got *kiln.Tensor, want []float64) {
	r.Helper()
	r.nearIn(got.DType(), name, got, want)
}

func (r scanRunner) nearIn(precision kiln.DType, name string, got *kiln.Tensor, want []float64) {
	r.Helper()
	tolerance := map[kiln.DType]float64{kiln.F64: 1e-13, kiln.F32: 1e-5, kiln.F16: 0x1p-10, kiln.BF16: 0x1p-7}[precision]
	largest := 0.0
	for _, w := range want {
		largest = max(largest, math.Abs(w))
	}
	values := tensortest.Values(got)
	if len(values) != len(want) {
		r.Fatalf("%s has shape %v, want %d elements", name, got.Shape(), len(want))
	}
	for i, w := range want {
		if !(math.Abs(values[i]-w) <= tolerance*largest) {
			r.Errorf("%s[%d] = %v, want %v", name, i, values[i], w)
			return
		}
	}
}

func TestSSDMatchesTheRecurrence(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) { scanRunner{t, d, kiln.F32}.check(randomScan(2, 70, 6, 20, 2, 9)) })
}

func TestSSDOfOddShapes(t *testing.T) {
	eachScanRunner(t, func(r scanRunner) {
		r.check(randomScan(1, 33, 1, 70, 1, 40))  // too much for WebGPU's shared memory
		r.check(randomScan(1, 64, 11, 16, 1, 32)) // heads that do not divide among the tasks
		r.check(randomScan(3, 5, 2, 3, 2, 1))
		r.check(randomScan(2, 1, 4, 19, 2, 37))
		r.check(randomScan(1, 33, 1, 130, 1, 140))
		r.check(randomScan(16, 1, 8, 64, 1, 4)) // so many rows that a GPU's task takes several
	})
}

func TestSSDDTypes(t *testing.T) {
	eachScanRunner(t, func(r scanRunner) {
		problems := []scanProblem{
			randomScan(2, 1, 2, 5, 1, 18), randomScan(1, 45, 4, 12, 1, 18), randomScan(1, 70, 2, 37, 1, 40), randomScan(1, 20, 2, 34, 2, 7),
		}
		for _, dtype := range []kiln.DType{kiln.F64, kiln.BF16, kiln.F16} {
			r.Run(dtype.String(), func(t *testing.T) {
				t.Parallel()
				tensortest.Run(t, r.device, func() {
					for _, p := range problems {
						scanRunner{t, r.device, dtype}.check(p)
					}
				})
			})
		}
	})
}

func TestSSDMixesNarrowInputsWithF32(t *testing.T) {
	eachScanRunner(t, func(r scanRunner) {
		p := randomScan(1, 45, 4, 12, 2, 18)
		p.in[scanState][0] += 0x1p-12 // more than bf16 holds
		in := r.operands(p)
		in[scanX], in[scanB], in[scanC] = in[scanX].Cast(kiln.BF16), in[scanB].Cast(kiln.BF16), in[scanC].Cast(kiln.F16)
		y, state := callSSD(in)
		wantY, wantState, _ := p.solve()
		r.near("y", y, wantY)
		r.near("state", state, wantState)
	})
}

func TestSSDWithoutOptionalInputsOrGradients(t *testing.T) {
	eachScanRunner(t, func(r scanRunner) {
		for _, length := range []int{1, 40} {
			for _, omit := range []func(p *scanProblem){
				func(p *scanProblem) { p.in[scanD], p.dy = nil, nil },
				func(p *scanProblem) { p.in[scanState], p.dState = nil, nil },
				func(p *scanProblem) { p.in[scanD], p.in[scanState] = nil, nil },
			} {
				p := randomScan(2, length, 2, 5, 1, 7)
				omit(&p)
				r.check(p)
			}
		}
	})
}

func TestSSDComputesEachGradientAlone(t *testing.T) {
	eachScanRunner(t, func(r scanRunner) {
		p := randomScan(1, 40, 4, 5, 1, 7)
		for operand := range scanOperands {
			r.check(p, operand)
		}
		r.check(p, scanX, scanB, scanState)
	})
}

func TestSSDOfEmptyTensors(t *testing.T) {
	eachScanRunner(t, func(r scanRunner) {
		r.check(randomScan(2, 0, 2, 3, 1, 4))
		r.check(randomScan(0, 5, 2, 3, 1, 4))
		r.check(randomScan(2, 5, 0, 3, 1, 4))
		r.check(randomScan(2, 5, 2, 0, 1, 4))
		r.check(randomScan(2, 5, 2, 3, 1, 0))
	})
}

// The backward kernel cannot hold all the states of this sequence at once.
func TestSSDOfALongSequence(t *testing.T) {
	r := fastestScanRunner(t)
	r.dtype = kiln.F64
	r.check(randomScan(1, 8300, 1, 1, 1, 600))
}

func TestSSDReadsAndWritesThroughOtherOps(t *testing.T) {
	eachScanRunner(t, func(r scanRunner) {
		p := randomScan(2, 37, 4, 10, 2, 6)
		in := r.operands(p)
		flat := func(operand int) *kiln.Tensor { return in[operand].Reshape(p.batch, p.length, -1) }
		wide := kiln.Concat(-1, flat(scanX), flat(scanB), flat(scanC))
		_, grads := kiln.VJP(func(wide []*kiln.Tensor) []*kiln.Tensor {
			for i, columns := range wide[0].Split(-1, 40, 12, 12) {
				operand := []int{scanX, scanB, scanC}[i]
				in[operand] = columns.Reshape(p.shape(operand)...)
			}
			y, _ := callSSD(in)
			return []*kiln.Tensor{y.Neg()}
		}, []*kiln.Tensor{wide}, []*kiln.Tensor{r.tensor(p.dy, p.shape(scanX)).Neg()})
		p.dState = nil
		_, _, want := p.solve()
		for i, columns := range grads[0].Split(-1, 40, 12, 12) {
			operand := []int{scanX, scanB, scanC}[i]
			r.near("d"+scanOperandNames[operand], columns, want[operand])
		}
	})
}

// loss is the sum whose gradients scanProblem.solve returns.
func (r scanRunner) loss(p scanProblem, in [scanOperands]*kiln.Tensor) *kiln.Tensor {
	y, state := callSSD(in)
	return y.Mul(r.tensor(p.dy, y.Shape())).Sum().Add(state.Mul(r.tensor(p.dState, state.Shape())).Sum())
}

// slope differentiates f numerically, moving one operand in a direction.
func (p scanProblem) slope(operand int, direction []float64, f func(p scanProblem) float64) float64 {
	const step = 1e-6
	at := func(distance float64) float64 {
		moved := p
		moved.in[operand] = slices.Clone(p.in[operand])
		for i, d := range direction {
			moved.in[operand][i] += distance * d
		}
		return f(moved)
	}
	return (at(step) - at(-step)) / (2 * step)
}

func TestSSDDerivativesMatchFiniteDifferences(t *testing.T) {
	r, p := fastestScanRunner(t), randomScan(1, 40, 4, 3, 2, 5)
	r.dtype = kiln.F64
	// The second derivative is the gradient of the first one's squared length.
	first := func(in []*kiln.Tensor) *kiln.Tensor { return r.loss(p, [scanOperands]*kiln.Tensor(in)) }
	second := func(in []*kiln.Tensor) *kiln.Tensor {
		_, grads := kiln.Grad(first, in...)
		sum := grads[0].Square().Sum()
		for _, grad := range grads[1:] {
			sum = sum.Add(grad.Square().Sum())
		}
		return sum
	}
	for order, f := range []func([]*kiln.Tensor) *kiln.Tensor{first, second} {
		in := r.operands(p)
		_, grads := kiln.Grad(f, in[:]...)
		for operand, grad := range grads {
			direction, got := p.zeros(operand), 0.0
			for i, g := range tensortest.Values(grad) {
				direction[i] = math.Sin(float64(i + 1))
				got += g * direction[i]
			}
			want := p.slope(operand, direction, func(p scanProblem) float64 {
				in := r.operands(p)
				return f(in[:]).Item()
			})
			if !(math.Abs(got-want) <= 1e-6*math.Abs(want)) {
				t.Errorf("derivative %d in %s is %v, want %v", order+1, scanOperandNames[operand], got, want)
			}
		}
	}
}

func TestSSDResumesFromItsState(t *testing.T) {
	eachScanRunner(t, func(r scanRunner) {
		p := randomScan(2, 70, 4, 5, 2, 7)
		wantY, wantState, _ := p.solve()
		whole := r.operands(p)
		for _, cuts := range [][]int{{0, 32, 70}, {0, 1, 1, 2, 35, 69, 70}} {
			piece, ys := whole, []*kiln.Tensor{}
			for i, to := range cuts[1:] {
				for operand := range scanD {
					piece[operand] = whole[operand].Slice(1, cuts[i], to)
				}
				var y *kiln.Tensor
				y, piece[scanState] = callSSD(piece)
				ys = append(ys, y)
			}
			r.near(fmt.Sprint("y cut at ", cuts), kiln.Concat(1, ys...), wantY)
			r.near(fmt.Sprint("state cut at ", cuts), piece[scanState], wantState)
		}
	})
}

func TestSSDGivesTheSameBitsOnAnyNumberOfThreads(t *testing.T) {
	eachScanRunner(t, func(r scanRunner) {
		p := randomScan(2, 130, tensortest.Scaled(r.device, 16, 3), 16, 1, 24)
		var first []byte
		tensortest.AtThreadCounts(r.device, []int{1, 2, 5}, func(threads int) {
			y, state, grads := r.solve(p)
			var bits []byte
			for _, result := range append(grads[:], y, state) {
				bits = append(bits, result.Bytes()...)
			}
			if first == nil {
				first = bits
			} else if !slices.Equal(bits, first) {
				r.Errorf("results on %d threads differ from those on one", threads)
			}
		})
	})
}

func TestSSDRejectsBadInputs(t *testing.T) {
	zeros := func(shape ...int) *kiln.Tensor { return kiln.Zeros(kiln.F32, shape...) }
	for want, spoil := range map[string]func(in *SSDInputs){
		"required":                      func(in *SSDInputs) { in.Dt = nil },
		"want [B, T, H, P]":             func(in *SSDInputs) { in.X = zeros(2, 5, 12) },
		"among the 3 groups":            func(in *SSDInputs) { in.B = zeros(2, 5, 3, 6) },
		"among the 0 groups":            func(in *SSDInputs) { in.B = zeros(2, 5, 0, 6) },
		"Dt has shape [2 5 1]":          func(in *SSDInputs) { in.Dt = zeros(2, 5, 1) },
		"LogDecay has shape [4]":        func(in *SSDInputs) { in.LogDecay = zeros(4) },
		"B has shape [2 4 2 6]":         func(in *SSDInputs) { in.B = zeros(2, 4, 2, 6) },
		"C has shape [2 5 2 7]":         func(in *SSDInputs) { in.C = zeros(2, 5, 2, 7) },
		"D has shape [4 3]":             func(in *SSDInputs) { in.D = zeros(4, 3) },
		"State has shape [2 4 6 3]":     func(in *SSDInputs) { in.State = zeros(2, 4, 6, 3) },
		"X has dtype i32":               func(in *SSDInputs) { in.X = in.X.Cast(kiln.I32) },
		"C has dtype f64 and X has f32": func(in *SSDInputs) { in.C = in.C.Cast(kiln.F64) },
	} {
		in := SSDInputs{X: zeros(2, 5, 4, 3), Dt: zeros(2, 5, 4), LogDecay: zeros(2, 5, 4), B: zeros(2, 5, 2, 6), C: zeros(2, 5, 2, 6)}
		spoil(&in)
		if err := kiln.Try(func() { SSD(in) }); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one that says %q", err, want)
		}
	}
}
