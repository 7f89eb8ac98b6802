package kiln_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/einsum"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
)

// expression is an einsum written twice: as a spec, and as the loops that it means.
type expression struct {
	spec   string
	inputs [][]int
	shapes [][]int
	output []int
	sizes  []int
}

// randomExpression draws diagonals, shared and private labels, broadcasting,
// scalars, empty axes, ellipses, implicit outputs, spaces and parentheses.
func randomExpression(r *rand.Rand) (e expression) {
	letters, ellipsis := []rune("BZaqβ∑"), r.IntN(3) // the letters rise, and the ellipsis has the labels after theirs
	var drawn []int
	for range len(letters) + ellipsis {
		drawn = append(drawn, []int{1, 2, 2, 3, 3, 5}[r.IntN(6)]*min(r.IntN(60), 1))
	}
	e.sizes = slices.Repeat([]int{1}, len(drawn))
	counts, terms := make([]int, len(drawn)), make([]string, 1+r.IntN(5))
	for i := range terms {
		var labels, shape []int
		rank := r.IntN(4)
		dots := r.IntN(2*rank + 2)
		for axis := range rank + 1 {
			if axis == dots {
				terms[i] += "..."
				for label := len(letters) + r.IntN(ellipsis+1); label < len(drawn); label++ {
					labels = append(labels, label)
				}
			}
			if label := r.IntN(len(letters)); axis < rank {
				terms[i], labels = terms[i]+string(letters[label])+strings.Repeat(" ", r.IntN(8)/7), append(labels, label)
			}
		}
		broadcast := r.IntN(4 * len(drawn))
		for _, label := range labels {
			if counts[label]++; label == broadcast {
				shape = append(shape, 1)
			} else {
				shape, e.sizes[label] = append(shape, drawn[label]), drawn[label]
			}
		}
		e.inputs, e.shapes = append(e.inputs, labels), append(e.shapes, shape)
	}
	for range r.IntN(3) {
		first := r.IntN(len(terms))
		last := first + r.IntN(len(terms)-first)
		terms[first] = "(" + terms[first]
		terms[last] += ")"
	}
	e.spec = strings.Join(terms, ",")
	for label := len(letters); label < len(drawn); label++ {
		if counts[label] > 0 {
			e.output = append(e.output, label)
		}
	}
	if r.IntN(3) == 0 {
		for label := range letters {
			if counts[label] == 1 {
				e.output = append(e.output, label)
			}
		}
		return e
	}
	result := "..."
	for _, label := range r.Perm(len(letters)) {
		if counts[label] > 0 && r.IntN(4) == 0 {
			result, e.output = result+string(letters[label]), append(e.output, label)
		} else if counts[label] > 0 && r.IntN(3) == 0 {
			result, e.output = string(letters[label])+result, slices.Insert(e.output, 0, label)
		}
	}
	e.spec += " -> " + result
	return e
}

// written returns the expression of a plain spec, whose labels have the given sizes in order of appearance.
func written(spec string, sizes ...int) expression {
	e, letters := expression{spec: spec, sizes: sizes}, ""
	inputs, output, _ := strings.Cut(spec, "->")
	labels := func(term string) (labels, shape []int) {
		for _, letter := range term {
			if !strings.ContainsRune(letters, letter) {
				letters += string(letter)
			}
			label := strings.IndexRune(letters, letter)
			labels, shape = append(labels, label), append(shape, sizes[label])
		}
		return labels, shape
	}
	for term := range strings.SplitSeq(inputs, ",") {
		term, shape := labels(term)
		e.inputs, e.shapes = append(e.inputs, term), append(e.shapes, shape)
	}
	e.output, _ = labels(output)
	return e
}

func (e expression) String() string { return fmt.Sprint(e.spec, e.shapes) }

func (e expression) resultShape() (shape []int) {
	for _, label := range e.output {
		shape = append(shape, e.sizes[label])
	}
	return shape
}

// byLoops returns the result and then each operand's gradient.
func (e expression) byLoops(operands []*kiln.Tensor, seed *kiln.Tensor) (results []*kiln.Tensor) {
	arrays := append([]*kiln.Tensor{seed}, operands...)
	var values [][]float64
	for _, t := range arrays {
		values = append(values, tensortest.Values(t))
	}
	for i, sum := range loops(e, values) {
		results = append(results, kiln.FromSlice(sum).Reshape(arrays[i].Shape()...))
	}
	return results
}

// loops visits every combination of positions. The values are those of the
// result's gradient and of the operands, and each array gets the product of all the others.
func loops[T float64 | complex128](e expression, values [][]T) (sums [][]T) {
	labels, shapes := append([][]int{e.output}, e.inputs...), append([][]int{e.resultShape()}, e.shapes...)
	for _, v := range values {
		sums = append(sums, make([]T, len(v)))
	}
	at, offsets := make([]int, len(e.sizes)), make([]int, len(values))
	for more := !slices.Contains(e.sizes, 0); more; {
		for i, shape := range shapes {
			offsets[i] = 0
			for axis, extent := range shape {
				offsets[i] = offsets[i]*extent + min(at[labels[i][axis]], extent-1)
			}
		}
		for i := range sums {
			product := T(1)
			for j, offset := range offsets {
				if j != i {
					product *= values[j][offset]
				}
			}
			sums[i][offsets[i]] += product
		}
		more = false
		for label := 0; label < len(at) && !more; label++ {
			at[label] = (at[label] + 1) % e.sizes[label]
			more = at[label] > 0
		}
	}
	return sums
}

// smallIntegers keeps sums exact, so that a test needs no tolerance.
func smallIntegers(r *rand.Rand, dt kiln.DType, shape []int) *kiln.Tensor {
	values := make([]int32, kiln.Zeros(dt, shape...).Size())
	for i := range values {
		values[i] = r.Int32N(5) - 2
	}
	return tensortest.OnHost(kiln.FromSlice(values).Reshape(shape...).Cast(dt))
}

// check compares the values and gradients of f with those of the loops.
func (e expression) check(t *testing.T, d *kiln.Device, dt kiln.DType, f func(in []*kiln.Tensor) *kiln.Tensor) {
	t.Helper()
	r := rand.New(rand.NewPCG(1, 2))
	var operands, placed []*kiln.Tensor
	for i, shape := range e.shapes {
		operands = append(operands, smallIntegers(r, dt, shape))
		placed = append(placed, operands[i].To(d))
	}
	seed := smallIntegers(r, dt, e.resultShape())
	got := slices.Concat(kiln.VJP(func(in []*kiln.Tensor) []*kiln.Tensor { return []*kiln.Tensor{f(in)} }, placed, []*kiln.Tensor{seed.To(d)}))
	tensortest.Eval(got...)
	for i, want := range e.byLoops(operands, seed) {
		tensortest.Close(t, fmt.Sprintf("%v: result %d", e, i), got[i], want.Cast(dt), 0)
	}
}

func (e expression) einsum(in []*kiln.Tensor) *kiln.Tensor { return kiln.Einsum(e.spec, in...) }

// draws returns how many random cases a device gets. A GPU compiles kernels for most of them.
func draws(d *kiln.Device, onCPU, emulated int) int {
	if tensortest.IsGPU(d) {
		onCPU /= 5
	}
	return tensortest.Scaled(d, onCPU, emulated)
}

func TestEinsumAgreesWithLoopsOnRandomExpressions(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		r := rand.New(rand.NewPCG(6, 0))
		for range draws(d, 200, 4) {
			e := randomExpression(r)
			e.check(t, d, kiln.F32, e.einsum)
		}
	})
}

// randomPair draws two operands whose axes lie in any order, large enough for the schedules that tiny steps skip.
func randomPair(r *rand.Rand, mostWork int) expression {
	var terms [3][]byte
	sizes := map[rune]int{}
	for letter, work := 'a', 1; ; letter++ {
		size := []int{2, 2, 3, 3, 4, 5, 8, 9, 16, 19, 33, 70, 301}[r.IntN(13)]
		if work *= size; work > mostWork {
			break
		}
		sizes[letter] = size
		lacking := r.IntN(7) / 2
		for i := range terms {
			if i != lacking {
				terms[i] = slices.Insert(terms[i], r.IntN(len(terms[i])+1), byte(letter))
			}
		}
	}
	var ordered []int
	for _, letter := range string(terms[0]) + string(terms[1]) {
		if size, ok := sizes[letter]; ok {
			ordered = append(ordered, size)
			delete(sizes, letter)
		}
	}
	return written(fmt.Sprintf("%s,%s->%s", terms[0], terms[1], terms[2]), ordered...)
}

func TestEinsumAgreesWithLoopsOnPermutedPairs(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		r := rand.New(rand.NewPCG(7, 0))
		for i := range draws(d, 40, 0) {
			e := randomPair(r, 200_000)
			e.check(t, d, []kiln.DType{kiln.F32, kiln.F64}[i%2], e.einsum)
		}
	})
}

func TestEinsumSchedules(t *testing.T) {
	cases := []expression{
		written("ik,jk->ij", 5, 6011, 3),              // long sums, in chunks
		written("akb,ajb->jk", 70, 3, 67, 6),          // and in runs
		written("ikl,lkj->ji", 25, 9, 31, 53),         // layers of terms
		written("ikb,kjb->jib", 7, 5, 301, 9),         // lanes along a batch
		written("ik,kj->ji", 40, 33, 50),              // plain matrices
		written("ki,kj->ij", 50, 3, 300),              // shallow layers
		written("kil,klj->ij", 30, 7, 19, 16),         // chunks in tiles
		written("ab,bcd,de,eca->e", 13, 17, 9, 19, 2), // layouts of intermediates
	}
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		for _, e := range tensortest.Scaled(d, cases, cases[:5]) {
			e.check(t, d, kiln.F32, e.einsum)
		}
	})
}

func TestEinsumOfAnyOrderOfDerivative(t *testing.T) {
	r := rand.New(rand.NewPCG(8, 0))
	tensortest.CheckGradients(t, 3, func(in []*kiln.Tensor) []*kiln.Tensor {
		return []*kiln.Tensor{kiln.Einsum("iij,jk,kbl,jk,...->ib...", in[0], in[1], in[2], in[1], in[3])}
	}, tensortest.Normal(r, 2, 2, 3), tensortest.Normal(r, 3, 4), tensortest.Normal(r, 4, 2, 3), tensortest.Normal(r, 2))
}

func TestEinsumComputesOnlyTheGradientsThatAreWanted(t *testing.T) {
	x := kiln.FromSlice(make([]float32, 16), 4, 4)
	_, grads := kiln.Grad(func(in []*kiln.Tensor) *kiln.Tensor { return kiln.Einsum("((ab,bc),cd),da", x, x, x, in[0]) }, x)
	report, err := kiln.Explain(grads[0])
	golden.Must(t, err)
	if steps := strings.Count(report.String(), "einsum"); steps > 4 {
		t.Errorf("three steps and one gradient took %d:\n%v", steps, report)
	}
}

func TestEinsumDiagonalWhoseLabelIsNotLast(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		x := kiln.Arange(kiln.F32, 8).Reshape(2, 2, 2).To(d)
		tensortest.Identical(t, "iij->ij", kiln.Einsum("iij->ij", x), kiln.FromSlice([]float32{0, 1, 6, 7}, 2, 2))
		tensortest.Identical(t, "iij->i", kiln.Einsum("iij->i", x), kiln.FromSlice([]float32{1, 13}))
	})
}

func TestEinsumGradientIsZeroOffADiagonal(t *testing.T) {
	infinite := kiln.FromSlice([]float64{math.Inf(1), 2})
	_, grads := kiln.Grad(func(in []*kiln.Tensor) *kiln.Tensor { return kiln.Einsum("ii,i", in[0], infinite) }, kiln.Ones(kiln.F64, 2, 2))
	tensortest.Identical(t, "gradient", grads[0], kiln.FromSlice([]float64{math.Inf(1), 0, 0, 2}, 2, 2))
}

func TestEinsumInEveryDType(t *testing.T) {
	cases := [][3]kiln.DType{
		{kiln.Bool, kiln.Bool, kiln.Bool}, {kiln.U8, kiln.Bool, kiln.U8}, {kiln.I32, kiln.U8, kiln.I32}, {kiln.I32, kiln.I64, kiln.I64},
		{kiln.F16, kiln.I32, kiln.F16}, {kiln.BF16, kiln.BF16, kiln.BF16}, {kiln.F16, kiln.BF16, kiln.F32}, {kiln.F32, kiln.F64, kiln.F64},
	}
	tensortest.EachCase(t, cases, func(t *testing.T, d *kiln.Device, c [3]kiln.DType) {
		r := rand.New(rand.NewPCG(9, 0))
		shapes := []expression{written("ikp,kj->ji", 3, 4, 2, 5), written("ik,jk->ij", 2, 700, 3), written("ikl,lkj->ji", 17, 3, 7, 19)}
		for _, e := range tensortest.Scaled(d, shapes, shapes[:1]) {
			a, b := smallIntegers(r, kiln.I32, e.shapes[0]).Maximum(0).Cast(c[0]), smallIntegers(r, kiln.I32, e.shapes[1]).Maximum(0).Cast(c[1])
			want := e.byLoops([]*kiln.Tensor{a, b}, kiln.Zeros(kiln.F64, e.resultShape()...))[0]
			got := kiln.Einsum(e.spec, tensortest.OnHost(a).To(d), tensortest.OnHost(b).To(d))
			tensortest.Identical(t, e.spec, got, want.Cast(kiln.I64).Cast(c[2]))
		}
	})
}

func TestEinsumHasTheSameBitsHoweverItIsRun(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		cases := []expression{written("ik,jk->ij", 5, 6011, 3), written("ikl,lkj->ji", 25, 9, 31, 53), written("ik,jk->ij", 6, 900, 7)}
		for _, e := range tensortest.Scaled(d, cases, cases[:1]) {
			r := rand.New(rand.NewPCG(10, 0))
			a := tensortest.OnHost(tensortest.Normal(r, e.shapes[0]...).Cast(kiln.F32))
			b := tensortest.OnHost(tensortest.Normal(r, e.shapes[1]...).Cast(kiln.F32))
			want := tensortest.OnHost(kiln.Einsum(e.spec, a.To(d), b.To(d)))
			tensortest.AtThreadCounts(d, []int{1, 3}, func(int) {
				view := tensortest.OnHost(a.Permute()).To(d).Permute()
				tensortest.Identical(t, "from a view", kiln.Einsum(e.spec, view, b.To(d)), want)
			})
			if !tensortest.IsGPU(d) { // a CPU's vectors are half as long in a kernel that has F64
				tensortest.Identical(t, "fused with a cast", kiln.Einsum(e.spec, a.To(d), b.To(d)).Cast(kiln.F64), want.Cast(kiln.F64))
			}
		}
	})
}

func TestContractInSlices(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		cases := []expression{written("ab,bc,ca->", 3, 4, 3), written("aab,bcd,de,ecf,fb->fa", 3, 5, 3, 4, 5, 3)}
		for _, e := range tensortest.Scaled(d, cases, nil) {
			for _, limit := range []int{2, 7} {
				plan, err := einsum.Search(e.spec, e.shapes, einsum.Options{MaxElements: limit})
				golden.Must(t, err)
				if plan.Passes() < 2 {
					t.Fatalf("nothing was sliced:\n%v", plan)
				}
				e.check(t, d, kiln.F32, func(in []*kiln.Tensor) *kiln.Tensor { return kiln.Contract(plan, in...) })
			}
		}
	})
}

func TestSlicesBoundMemory(t *testing.T) {
	const n, limit = 1024, 1 << 16
	x := kiln.FromSlice(slices.Repeat([]float32{1}, 2*n), n, 2)
	plan, err := einsum.Search("(ik,jk),(il,jl)", [][]int{{n, 2}, {n, 2}, {n, 2}, {n, 2}}, einsum.Options{MaxElements: limit})
	golden.Must(t, err)
	contract := func(in []*kiln.Tensor) *kiln.Tensor { return kiln.Contract(plan, in[0], x, x, x) }
	kiln.ResetPeak()
	before := kiln.ReadStats()
	value := contract([]*kiln.Tensor{x}).Item()
	plans := kiln.ReadStats().Plans - before.Plans
	_, grads := kiln.Grad(contract, x)
	tensortest.Identical(t, "gradient", grads[0], kiln.Full(kiln.F32, 2*n, n, 2))
	if peak := kiln.ReadStats().PeakBytes - before.LiveBytes; value != 4*n*n || peak > 8*4*limit || plans > 8 {
		t.Errorf("%v slices gave %v in %d bytes and %d plans", plan.Passes(), value, peak, plans)
	}
}

func TestEinsumOfThousandsOfOperands(t *testing.T) {
	// Each matrix turns the plane a little, and all share the batch label 0.
	const n, angle = 3000, 0.001
	turn := kiln.FromSlice([]float64{math.Cos(angle), -math.Sin(angle), math.Sin(angle), math.Cos(angle)}, 2, 2).BroadcastTo(3, 2, 2)
	inputs := make([][]int, n)
	for i := range inputs {
		inputs[i] = []int{0, 1 + i, 1 + (i+1)%n}
	}
	before := kiln.ReadStats().Kernels
	trace := kiln.EinsumLabels(inputs, []int{0}, slices.Repeat([]*kiln.Tensor{turn}, n)...)
	tensortest.Close(t, "trace", trace, kiln.Full(kiln.F64, 2*math.Cos(n*angle), 3), 1e-11)
	if kernels := kiln.ReadStats().Kernels - before; kernels > 100 {
		t.Errorf("like steps took %d kernels", kernels)
	}
}

func TestEinsumOfHighRank(t *testing.T) {
	// Sixty labels, of which every fifth has size 2, are multiplied out and then summed in another order.
	const rank = 60
	r := rand.New(rand.NewPCG(11, 0))
	e := expression{inputs: make([][]int, 3), shapes: make([][]int, 3), sizes: slices.Repeat([]int{2, 1, 1, 1, 1}, rank/5)}
	terms := make([]string, 4)
	for i, label := range slices.Concat(r.Perm(rank), r.Perm(rank)) {
		operand, letter := min(i/(rank/2), 2), string(rune('а'+label))
		terms[operand] += letter
		e.inputs[operand], e.shapes[operand] = append(e.inputs[operand], label), append(e.shapes[operand], e.sizes[label])
		if operand == 2 && label%4 != 0 {
			terms[3], e.output = letter+terms[3], slices.Insert(e.output, 0, label)
		}
	}
	e.spec = fmt.Sprintf("(%s,%s),%s->%s", terms[0], terms[1], terms[2], terms[3])
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) { e.check(t, d, kiln.F32, e.einsum) })
}

func TestEinsumRefuses(t *testing.T) {
	x, long := kiln.Ones(kiln.F32, 2, 3), kiln.FromSlice(make([]float32, 1<<12))
	plan, err := einsum.Search("ij,jk", [][]int{{2, 3}, {3, 2}}, einsum.Options{})
	golden.Must(t, err)
	vast, err := einsum.Search("(a,b,c,d),a,b,c,d", slices.Repeat([][]int{long.Shape()}, 8), einsum.Options{})
	golden.Must(t, err)
	before := kiln.ReadStats()
	for phrase, call := range map[string]func(){
		"there are no operands":                  func() { kiln.Einsum("") },
		"a tensor is nil":                        func() { kiln.Einsum("ij,jk", x, nil) },
		"label 'j' has size 3 in operand 0":      func() { kiln.Einsum("ij,jk", x, x) },
		"label '7' of the output":                func() { kiln.EinsumLabels([][]int{{0, 1}}, []int{7}, x) },
		"f32[4096 4096 4096 4096 4096 4096] wou": func() { kiln.Einsum("a,b,c,d,e,f", long, long, long, long, long, long) },
		"f32[4096 4096 4096 4096] would take":    func() { kiln.Contract(vast, slices.Repeat([]*kiln.Tensor{long}, 8)...) },
		"the plan is nil":                        func() { kiln.Contract(nil, x) },
		"the plan has 2 operands, but 1":         func() { kiln.Contract(plan, x) },
		"but the plan is for the shape [3 2]":    func() { kiln.Contract(plan, x, x) },
	} {
		if err := kiln.Try(call); err == nil || !strings.HasPrefix(err.Error(), "einsum: ") || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got %v, want an error with %q", err, phrase)
		}
	}
	if after := kiln.ReadStats(); after.Launches != before.Launches || after.LiveBytes > before.LiveBytes {
		t.Errorf("the counts went from %+v to %+v", before, after)
	}
}

func ExampleEinsum() {
	a := kiln.FromSlice([]float32{1, 2, 3, 4}, 2, 2)
	fmt.Println(kiln.Einsum("ij,jk,ki", a, a, a).Item()) // the trace of a cube
	// Output: 155
}
