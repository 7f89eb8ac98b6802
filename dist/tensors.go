package dist

import (
	"cmp"
	"slices"
	"unsafe"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/graph"
)

// Mean returns the mean of each float tensor over the ranks, with the same bits in all of them. Sums
// of 16-bit floats are taken in f32. No gradient flows through it.
//
// Within [kiln.Compile] it becomes part of the step. If that meets an error in any rank, the call
// fails in all, and none writes its variables. Elsewhere it is computed at once.
//
// The tensors are sent in buckets, from the last to the first, each as soon as it is ready. So if
// gradients are in the order of the model's layers, they travel while the backward pass still runs.
func (g *Group) Mean(tensors []*kiln.Tensor) []*kiln.Tensor {
	requireAll("Group.Mean", tensors, "floats", kiln.DType.IsFloat)
	return g.exchange(device.Sum, tensors, func(t *kiln.Tensor) *kiln.Tensor { return widened(t).Mul(1 / float64(g.size)) })
}

// SumTensors is like [Group.Mean], but returns sums, also of i32 and i64.
func (g *Group) SumTensors(tensors []*kiln.Tensor) []*kiln.Tensor {
	requireAll("Group.SumTensors", tensors, "floats, i32 or i64", func(t kiln.DType) bool { return t.IsFloat() || t == kiln.I32 || t == kiln.I64 })
	return g.exchange(device.Sum, tensors, widened)
}

// BroadcastTensors is like [Group.Mean], but returns the tensors of rank 0. Those of the others must
// have the same dtypes and shapes.
func (g *Group) BroadcastTensors(tensors []*kiln.Tensor) []*kiln.Tensor {
	requireAll("Group.BroadcastTensors", tensors, "real", func(t kiln.DType) bool { return !t.IsComplex() })
	return g.exchange(device.Broadcast, tensors, func(t *kiln.Tensor) *kiln.Tensor { return t })
}

func requireAll(op string, tensors []*kiln.Tensor, kind string, ok func(kiln.DType) bool) {
	for i, t := range tensors {
		if t == nil {
			panic(kiln.Errorf(op, "tensor %d is nil", i))
		}
		if !ok(t.DType()) {
			panic(kiln.Errorf(op, "tensor %d is %v%v, but they must be %s", i, t.DType(), t.Shape(), kind))
		}
	}
}

func widened(t *kiln.Tensor) *kiln.Tensor { return t.Cast(t.DType().Computed()) }

var collectiveNames = [...]string{device.Sum: "sum", device.Broadcast: "broadcast"}

// exchange sends what prepare makes of each tensor, and returns the results in the tensors' dtypes.
func (g *Group) exchange(how device.Collective, tensors []*kiln.Tensor, prepare func(*kiln.Tensor) *kiln.Tensor) []*kiln.Tensor {
	results := make([]*kiln.Tensor, len(tensors))
	for i, t := range tensors {
		results[i] = t.StopGradient()
	}
	if g.peers == nil {
		return results
	}
	for i, t := range results {
		results[i] = prepare(t)
	}
	results = record(g.peers, how, results, g.bucketBytes)
	for i, t := range tensors {
		results[i] = results[i].Cast(t.DType())
	}
	return results
}

// record returns the tensors as they are after an exchange, which are views of their buckets.
func record(peers device.Peers, how device.Collective, tensors []*kiln.Tensor, bucketBytes int) []*kiln.Tensor {
	traced := slices.ContainsFunc(tensors, func(t *kiln.Tensor) bool { return nodeOf(t).Traced })
	buckets := fillBuckets(tensors, bucketBytes)
	joined := make([]*kiln.Tensor, len(buckets))
	for b, members := range buckets {
		op := &graph.Op{Name: collectiveNames[how] + " over ranks", Kind: graph.Concat, Params: []int{0, int(how)}, Peers: peers}
		size := 0
		for _, i := range members {
			op.Inputs, size = append(op.Inputs, nodeOf(tensors[i].Reshape(-1))), size+tensors[i].Size()
		}
		n := graph.New(op, op.Inputs[0].DType, []int{size})
		n.Traced = traced // so that a bucket of constants is not exchanged while tracing
		joined[b] = tensorOf(n)
	}
	// If it were left pending, the exchange would happen only in the ranks that read a result.
	if !traced {
		if err := kiln.Eval(joined...); err != nil {
			panic(err)
		}
	}
	results := slices.Clone(tensors)
	for b, members := range buckets {
		start := 0
		for _, i := range members {
			end := start + tensors[i].Size()
			results[i], start = joined[b].Slice(0, start, end).Reshape(tensors[i].Shape()...), end
		}
	}
	return results
}

// fillBuckets returns the numbers of the tensors in each bucket, in the order of sending. That follows
// from their types alone, and so is the same in all ranks.
func fillBuckets(tensors []*kiln.Tensor, bucketBytes int) (buckets [][]int) {
	bytes := func(i int) int { return tensors[i].Size() * tensors[i].DType().Size() }
	if bucketBytes == 0 {
		total := 0
		for i := range tensors {
			total += bytes(i)
		}
		bucketBytes = min(max(total/8, 1<<20), 32<<20)
	}
	open, held := map[kiln.DType]int{}, map[kiln.DType]int{}
	for i, t := range slices.Backward(tensors) {
		if t.Size() == 0 {
			continue
		}
		dtype := t.DType()
		if held[dtype] == 0 || held[dtype] >= bucketBytes {
			open[dtype], held[dtype], buckets = len(buckets), 0, append(buckets, nil)
		}
		buckets[open[dtype]] = append(buckets[open[dtype]], i)
		held[dtype] += bytes(i)
	}
	// Odd sizes go last, so that the other tensors are aligned for wide loads and stores.
	const alignment = 64
	for _, members := range buckets {
		slices.SortStableFunc(members, func(i, j int) int { return cmp.Compare(bytes(i)%alignment, bytes(j)%alignment) })
	}
	return buckets
}

// A tensor is nothing but its node. An exchange is no custom op, since the planner must know of it.
func nodeOf(t *kiln.Tensor) *graph.Node   { return (*graph.Node)(unsafe.Pointer(t)) }
func tensorOf(n *graph.Node) *kiln.Tensor { return (*kiln.Tensor)(unsafe.Pointer(n)) }
