package nn

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

const maxConvRank = 3

// Along a convAxis, tap t joins position o of the output to o·stride + t·dilation - padding of the input.
type convAxis struct {
	input, output, taps       int // extents
	stride, dilation, padding int
}

// span is how much of the input one output covers.
func (a convAxis) span() int { return (a.taps-1)*a.dilation + 1 }

// convOp is a convolution and both its gradients. The sum of y·Convolve(x, w) is linear in each of
// x, w and y. The op is given two of them, and nil for the third, and returns the derivative of that
// sum in the third. So its gradients, of any order, are the same op.
type convOp struct {
	axes            [maxConvRank]convAxis
	rank            int
	batch, groups   int
	inputs, outputs int // channels of x and of y, in each group
	channelsLast    bool
}

// The operands of a convOp.
const (
	convX = iota
	convW
	convY
)

func (op convOp) channelAxis() int {
	if op.channelsLast {
		return op.rank + 1
	}
	return 1
}

// extents returns those of an operand's spatial axes.
func (op convOp) extents(operand int) (extents []int) {
	for _, a := range op.axes[:op.rank] {
		extents = append(extents, [...]int{convX: a.input, convW: a.taps, convY: a.output}[operand])
	}
	return extents
}

// isPointwise reports whether each output sees one position of the input, with all its channels.
func (op convOp) isPointwise() bool {
	return op.groups == 1 && !slices.ContainsFunc(op.axes[:op.rank], func(a convAxis) bool { return a.taps > 1 || a.padding > 0 })
}

// apply returns the missing operand. With the channels last, a convolution of one tap is a matrix product.
func (op convOp) apply(in []*kiln.Tensor) *kiln.Tensor {
	if in[convY] != nil || !op.channelsLast || !op.isPointwise() {
		return op.applyAsOneOp(in)
	}
	x := in[convX]
	for i, a := range op.axes[:op.rank] {
		x = x.SliceStep(1+i, 0, a.input, a.stride)
	}
	return x.MatMul(in[convW].Reshape(op.outputs, op.inputs).T())
}

func (op convOp) applyAsOneOp(in []*kiln.Tensor) *kiln.Tensor {
	const shortestRow = 128
	positions := volume(op.extents(convX))
	if in[convW] != nil && !op.channelsLast && op.isPointwise() && positions == volume(op.extents(convY)) && positions >= shortestRow {
		return kiln.Apply(pointwiseOp{op}, in...)[0]
	}
	return kiln.Apply(op, in...)[0]
}

// pointwiseOp is a convOp of one tap as a matrix product for each sample, whose channels come first.
// The weight's gradient is left to that op, which does not round it before it sums over the samples.
type pointwiseOp struct{ of convOp }

func (op pointwiseOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	c := op.of
	weight, image := in[convW].Reshape(c.outputs, c.inputs), in[convX]
	if image == nil {
		weight, image = weight.T(), in[convY]
	}
	product := weight.MatMul(image.Reshape(c.batch, weight.Dim(1), volume(c.extents(convX))))
	return []*kiln.Tensor{product.Reshape(append([]int{c.batch, weight.Dim(0)}, c.extents(convX)...)...)}
}

func (op pointwiseOp) Backward(b *kiln.Backward) []*kiln.Tensor { return op.of.Backward(b) }

func (op convOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	missing := slices.Index(in, nil)
	dtype := in[(missing+1)%len(in)].DType()
	operands := []*kiln.Tensor{
		convX: kiln.Zeros(dtype.Computed(), slices.Insert(append([]int{op.batch}, op.extents(convX)...), op.channelAxis(), op.groups*op.inputs)...),
		convW: kiln.Zeros(dtype.Computed(), append([]int{op.groups * op.outputs, op.inputs}, op.extents(convW)...)...),
		convY: nil,
	}
	for i, t := range in {
		if t != nil {
			operands[i] = t.Cast(dtype.Computed())
		}
	}
	if missing == convY {
		return []*kiln.Tensor{op.byPatches(operands)[0].Cast(dtype)}
	}
	_, grads := kiln.VJP(op.byPatches, operands[:convY], operands[convY:])
	return []*kiln.Tensor{grads[missing].Cast(dtype)}
}

// byPatches convolves by gathering what each output covers, and multiplying that by the weight.
func (op convOp) byPatches(in []*kiln.Tensor) []*kiln.Tensor {
	x, taps, positions := in[convX], []int{}, []int{}
	for axis := op.channelAxis(); axis > 1; axis-- {
		x = x.SwapAxes(axis, axis-1)
	}
	for i, a := range op.axes[:op.rank] {
		axis := 2 + 2*i
		covered := kiln.Arange(kiln.I64, a.taps).Mul(a.dilation).ExpandDims(1).Add(kiln.Arange(kiln.I64, a.output).Mul(a.stride))
		x = x.Pad(axis, a.padding, max(0, (a.output-1)*a.stride+a.span()-a.padding-a.input)).Take(axis, covered)
		taps, positions = append(taps, axis), append(positions, axis+1)
	}
	depth := op.inputs * volume(op.extents(convW))
	patches := x.Permute(slices.Concat([]int{0, 1}, taps, positions)...).Reshape(op.batch, op.groups, depth, volume(op.extents(convY)))
	y := in[convW].Reshape(op.groups, op.outputs, depth).MatMul(patches).Reshape(append([]int{op.batch, op.groups * op.outputs}, op.extents(convY)...)...)
	for axis := 1; axis < op.channelAxis(); axis++ {
		y = y.SwapAxes(axis, axis+1)
	}
	return []*kiln.Tensor{y}
}

func (op convOp) Backward(b *kiln.Backward) []*kiln.Tensor {
	grads := make([]*kiln.Tensor, len(b.Inputs))
	for i, wanted := range b.Wanted {
		if wanted {
			operands := slices.Clone(b.Inputs)
			operands[slices.Index(operands, nil)], operands[i] = b.Grads[0], nil
			grads[i] = op.applyAsOneOp(operands)
		}
	}
	return grads
}

func (op convOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	result, missing := out[0], slices.Index(in, nil)
	if op.batch*op.inputs*op.outputs == 0 {
		k.Each(result.Shape(), func(at kernel.Index) { result.Store(k.Const(result.DType(), 0), at...) })
		return
	}
	operands := slices.Clone(in)
	operands[missing] = result
	if k.VendorConvolution(op.forVendor(operands, result)) {
		return
	}
	c := op.convolution(k, operands, missing == convX)
	switch {
	case missing == convW && k.OnGPU():
		c.weightsOnGPU()
	case missing == convW:
		c.weightsOnCPU()
	case k.OnGPU():
		c.imagesOnGPU()
	case c.suitsWinograd():
		c.imagesByWinograd()
	default:
		c.imagesOnCPU()
	}
}

func (op convOp) forVendor(operands []*kernel.Buffer, result *kernel.Buffer) kernel.Convolution {
	c := kernel.Convolution{X: operands[convX], W: operands[convW], Y: operands[convY], Result: result, ChannelsLast: op.channelsLast}
	for _, a := range op.axes[:op.rank] {
		c.Stride, c.Dilation, c.Padding = append(c.Stride, a.stride), append(c.Dilation, a.dilation), append(c.Padding, a.padding)
	}
	return c
}
