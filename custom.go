package kiln

import (
	"hash/maphash"
	"reflect"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/kernel"
)

// Op is a custom op: a value whose methods depend only on its fields and their
// arguments. Kernels are cached by that value, so its fields must be plain data
// (numbers, bools, strings, and arrays and structs of those).
//
// Define is the op's meaning, in ordinary ops. It checks the inputs, gives the
// types of the results, and stands in for any of these optional methods that
// the op lacks:
//
//	// Kernel computes the results.
//	Kernel(k *kernel.Builder, in, out []*kernel.Buffer)
//	// Backward returns the gradient of each input, or nil for zero or unwanted.
//	Backward(b *Backward) []*Tensor
//	// BackwardKernel stores the wanted gradients. Second derivatives use Define.
//	BackwardKernel(k *kernel.Builder, b kernel.Backward)
//
// Four more optional methods describe the op:
//
//	// Saved is how many of the results, at the end, are only for the backward pass.
//	Saved() int
//	// ReadsOnce reports whether Kernel loads each element of an input about
//	// once, so that the ops which make that input can be fused into the loads.
//	ReadsOnce(input int) bool
//	// Overwrites returns an input, or -1, each of whose elements Kernel loads
//	// only before it stores the same element of a result, and in the same lane.
//	// A compiled function can then update a variable in place.
//	Overwrites(result int) (input int)
//	// Like returns tensors, such as Zeros, with the dtypes and shapes of the
//	// results. It spares an op with a Kernel the tracing of a long Define.
//	Like(in []*Tensor) []*Tensor
//
// [CheckOp] tests the methods against Define.
type Op interface {
	Define(in []*Tensor) []*Tensor
}

// Apply returns the outputs of an op. An input may be nil, if the op allows it.
func Apply(op Op, inputs ...*Tensor) []*Tensor {
	c := newCustom(op, inputs)
	_, hasKernel := op.(kerneler)
	_, hasRule := op.(backwarder)
	_, hasBackwardKernel := op.(backwardKerneler)
	given := nodesOf(compact(inputs))
	if !hasKernel && !hasRule && !hasBackwardKernel || commonDevice(given).Unkerneled {
		results := c.define(inputs)
		return results[:len(results)-c.saved]
	}
	call := &graph.Op{Name: c.name, Identity: c.identity, Inputs: given, Gradient: c.gradient}
	if !hasKernel {
		return recordCall(call, nodesOf(c.define(inputs)), c.saved)
	}
	call.Kernel = func(k *kernel.Builder, in, out []*kernel.Buffer) { op.(kerneler).Kernel(k, spread(in, c.present), out) }
	if r, ok := op.(onceReader); ok {
		numbers := chosen(ints.UpTo(len(inputs)), c.present)
		call.ReadsOnce = func(input int) bool { return r.ReadsOnce(numbers[input]) }
	}
	if o, ok := op.(overwriter); ok {
		call.Overwrites = func(result int) int {
			return slices.Index(chosen(ints.UpTo(len(c.present)), c.present), o.Overwrites(result))
		}
	}
	return recordCall(call, c.resultTypes(inputs), c.saved)
}

// custom is an op as applied to some inputs.
type custom struct {
	op       Op
	name     string
	identity uint64
	present  []bool // which inputs are not nil
	saved    int
}

func newCustom(op Op, inputs []*Tensor) *custom {
	c := &custom{op: op, present: presence(inputs)}
	if g, ok := op.(gradientOp); ok {
		c.name = g.of.name + " backward"
		c.identity = hashOf([...]uint64{g.of.identity, hashFlags(g.wanted), hashFlags(c.present)})
		return c
	}
	t := reflect.TypeOf(op)
	requireOpType(t)
	if c.name = strings.TrimSuffix(t.Name(), "Op"); c.name == "" {
		c.name = "custom"
	}
	c.identity = hashOf([...]any{t, op, hashFlags(c.present)})
	if s, ok := op.(saver); ok {
		c.saved = s.Saved()
	}
	return c
}

func (c *custom) define(inputs []*Tensor) []*Tensor {
	results := c.op.Define(slices.Clone(inputs))
	if len(results) <= c.saved || c.saved < 0 || slices.Contains(results, nil) {
		panic(errs.New(c.name, "Define must return at least one output and %d saved values, none of them nil", c.saved))
	}
	return results
}

// resultTypeCache spares tracing a definition each time its op is applied.
var resultTypeCache, _ = lru.New[uint64, []*graph.Node](1024) // fails only for a size below 1

// resultTypes returns nodes with the dtypes and shapes of the op's results.
func (c *custom) resultTypes(inputs []*Tensor) []*graph.Node {
	if g, ok := c.op.(gradientOp); ok {
		return nodesOf(chosen(inputs, g.wanted))
	}
	key := c.identity
	for _, in := range compact(inputs) {
		key = hashOf([...]uint64{key, uint64(in.given(c.name).DType()), uint64(in.Rank())})
		for _, extent := range in.shape() {
			key = hashOf([...]uint64{key, uint64(extent)})
		}
	}
	types, ok := resultTypeCache.Get(key)
	if !ok {
		standIns := make([]*Tensor, len(inputs))
		for i, in := range inputs {
			if in != nil {
				standIns[i] = tensorOf(graph.Input(in.DType(), in.shape(), nil))
			}
		}
		like := c.define
		if op, ok := c.op.(likener); ok {
			like = op.Like
		}
		for _, result := range like(standIns) {
			types = append(types, &graph.Node{DType: result.DType(), Shape: result.shape()})
		}
		resultTypeCache.Add(key, types)
	}
	return types
}

var hashSeed = maphash.MakeSeed()

func hashOf[T comparable](value T) uint64 { return maphash.Comparable(hashSeed, value) }

func hashFlags(flags []bool) uint64 { return maphash.Bytes(hashSeed, bytesOf(flags)) }

func presence(tensors []*Tensor) []bool {
	present := make([]bool, len(tensors))
	for i, t := range tensors {
		present[i] = t != nil
	}
	return present
}

func compact(tensors []*Tensor) []*Tensor { return chosen(tensors, presence(tensors)) }

// chosen returns the items whose flags are set.
func chosen[T any](items []T, flags []bool) (result []T) {
	for i, flag := range flags {
		if flag {
			result = append(result, items[i])
		}
	}
	return result
}

// spread undoes chosen, leaving zero values in the gaps.
func spread[T any](items []T, flags []bool) []T {
	result := make([]T, len(flags))
	for i, flag := range flags {
		if flag {
			result[i], items = items[0], items[1:]
		}
	}
	return result
}
