package nn

import (
	"cmp"
	"math"
	"slices"

	"github.com/kiln/kiln"
)

// RMSNormalize returns x / sqrt(mean(x²) + eps) * weight + bias, along the last axis. The weight
// and the bias may be nil. It is the usual case of a [Norm].
func RMSNormalize(x, weight, bias *kiln.Tensor, eps float64) *kiln.Tensor {
	y, _ := Norm{Weight: weight, Bias: bias, Epsilon: eps}.Forward(x)
	return y
}

// LayerNormalize is [RMSNormalize] of x less its mean.
func LayerNormalize(x, weight, bias *kiln.Tensor, eps float64) *kiln.Tensor {
	y, _ := Norm{Centered: true, Weight: weight, Bias: bias, Epsilon: eps}.Forward(x)
	return y
}

// GatedRMSNormalize is Mamba-2's norm: [RMSNormalize] of x * silu(gate), or of x if the gate is nil,
// over each of groups equal runs of the last axis.
func GatedRMSNormalize(x, gate, weight *kiln.Tensor, groups int, eps float64) *kiln.Tensor {
	y, _ := Norm{Weight: weight, Epsilon: eps, Groups: groups, Gate: gate}.Forward(x)
	return y
}

// A Norm normalises the last axis of a tensor [..., D], in one kernel for each direction. Its
// tensors may have any floating-point dtypes, and each gets a gradient of its own dtype.
type Norm struct {
	Centered     bool         // subtract the mean first, as LayerNorm does and RMSNorm does not
	Weight, Bias *kiln.Tensor // [D], or nil
	Epsilon      float64      // added to the variance; it must be finite and positive
	Groups       int          // how many equal runs of the axis are normalised apart; 0 means 1
	Gate         *kiln.Tensor // [..., D], or nil; what is normalised is x * silu(Gate)
}

// NormStats are the statistics [..., Groups] of each row. They are F32, or F64 for an F64 input.
type NormStats struct {
	Mean   *kiln.Tensor // nil unless the norm is centered
	InvStd *kiln.Tensor // 1 / sqrt(mean((x - Mean)²) + Epsilon)
}

// NormGrads are the gradients of a norm's operands.
type NormGrads struct{ X, Gate, Weight, Bias *kiln.Tensor }

// NormWanted says which of the [NormGrads] to compute.
type NormWanted struct{ X, Gate, Weight, Bias bool }

// Forward returns x normalised, in its own dtype, and the statistics that did it.
func (n Norm) Forward(x *kiln.Tensor) (*kiln.Tensor, NormStats) {
	y, _, stats := n.forward(x, nil)
	return y, stats
}

// AddForward returns sum = x + residual and Forward(sum), with the same bits as those two calls
// but in one pass over memory. The two tensors have one shape.
func (n Norm) AddForward(x, residual *kiln.Tensor) (y, sum *kiln.Tensor, stats NormStats) {
	if residual == nil {
		panic(kiln.Errorf(n.name(), "the residual is nil"))
	}
	return n.forward(x, residual)
}

func (n Norm) forward(x, residual *kiln.Tensor) (y, sum *kiln.Tensor, stats NormStats) {
	rows := n.rowsOf(x)
	op := normOp{n.Centered, n.Epsilon}
	out := normResultsOf(op, kiln.Apply(op,
		rows.elements("x", x), rows.elements("the residual", residual), rows.elements("the gate", n.Gate),
		rows.columns("the weight", n.Weight), rows.columns("the bias", n.Bias)))
	stats = NormStats{reshaped(out.mean, rows.statsShape()), out.invStd.Reshape(rows.statsShape()...)}
	return out.y.Reshape(rows.shape...), reshaped(out.sum, rows.shape), stats
}

// Backward returns the wanted gradients, and nil for the others, given the statistics of
// Forward(x) and the gradient of its result. It computes in F64 if any operand has that dtype.
// Gradients of ordinary code come this way by themselves; it is for a backward pass of your own.
func (n Norm) Backward(x *kiln.Tensor, stats NormStats, dy *kiln.Tensor, want NormWanted) NormGrads {
	rows := n.rowsOf(x)
	switch {
	case dy == nil || stats.InvStd == nil:
		panic(kiln.Errorf(rows.op, "the output's gradient or InvStd is nil"))
	case n.Centered != (stats.Mean != nil):
		panic(kiln.Errorf(rows.op, "the statistics must have a Mean exactly if the norm is centered"))
	case want.Gate && n.Gate == nil || want.Weight && n.Weight == nil || want.Bias && n.Bias == nil:
		panic(kiln.Errorf(rows.op, "a gradient of %+v is for an operand that is nil", want))
	}
	g := normGradients(normOperands[*kiln.Tensor]{
		x: rows.elements("x", x), gate: rows.elements("the gate", n.Gate), weight: rows.columns("the weight", n.Weight),
		mean: rows.statistic("Mean", stats.Mean), invStd: rows.statistic("InvStd", stats.InvStd),
		dy: rows.elements("the output's gradient", dy),
	}, rows.columns("the bias", n.Bias), want)
	columns := []int{x.Dim(-1)}
	return NormGrads{reshaped(g.X, rows.shape), reshaped(g.Gate, rows.shape), reshaped(g.Weight, columns), reshaped(g.Bias, columns)}
}

func (n Norm) name() string {
	if n.Centered {
		return "nn.LayerNorm"
	}
	return "nn.RMSNorm"
}

// normRows checks a norm's operands against the shape of x, and gives them the shapes that its
// ops take. An operand that is nil stays so.
type normRows struct {
	op                   string
	shape                []int
	count, groups, width int
}

func (n Norm) rowsOf(x *kiln.Tensor) normRows {
	op, groups := n.name(), cmp.Or(n.Groups, 1)
	checkEpsilon(op, n.Epsilon)
	switch {
	case x == nil:
		panic(kiln.Errorf(op, "x is nil"))
	case x.Rank() == 0 || x.Dim(-1) == 0:
		panic(kiln.Errorf(op, "x needs a last axis that is not empty, but has shape %v", x.Shape()))
	case groups < 0 || x.Dim(-1)%groups != 0:
		panic(kiln.Errorf(op, "the last axis of %v cannot be cut into %d equal groups", x.Shape(), groups))
	}
	return normRows{op, x.Shape(), x.Size() / x.Dim(-1), groups, x.Dim(-1) / groups}
}

func (r normRows) statsShape() []int {
	return slices.Concat(r.shape[:len(r.shape)-1], []int{r.groups})
}

func (r normRows) elements(name string, t *kiln.Tensor) *kiln.Tensor {
	checkOperand(r.op, name, t, r.shape, r.shape)
	return reshaped(t, []int{r.count, r.groups, r.width})
}

func (r normRows) columns(name string, t *kiln.Tensor) *kiln.Tensor {
	checkOperand(r.op, name, t, r.shape[len(r.shape)-1:], r.shape)
	return reshaped(t, []int{r.groups, r.width})
}

func (r normRows) statistic(name string, t *kiln.Tensor) *kiln.Tensor {
	checkOperand(r.op, name, t, r.statsShape(), r.shape)
	return reshaped(t, []int{r.count, r.groups})
}

// checkOperand requires a norm's optional operand to be floats of the wanted shape.
func checkOperand(op, name string, t *kiln.Tensor, want, ofX []int) {
	if t != nil && (!t.DType().IsFloat() || !slices.Equal(t.Shape(), want)) {
		panic(kiln.Errorf(op, "%s is %v%v, but must be floats of shape %v when x has shape %v", name, t.DType(), t.Shape(), want, ofX))
	}
}

func checkEpsilon(op string, eps float64) {
	if !(eps > 0) || math.IsInf(eps, 1) {
		panic(kiln.Errorf(op, "epsilon must be finite and positive, but is %v", eps))
	}
}

func reshaped(t *kiln.Tensor, shape []int) *kiln.Tensor {
	if t == nil {
		return nil
	}
	return t.Reshape(shape...)
}
