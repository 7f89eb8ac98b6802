package graph

import "sync/atomic"

// backlog is a lower bound on what a pending node keeps alive. A sum over
// inputs would count shared work again and again.
type backlog struct {
	chain
	ops int32 // the nodes under it, each counted by its first consumer alone
	// replaced is one more than replacedBytes was when it first read a variable, or 0.
	replaced int64
}

// chain is a longest chain of ops, and leaves that may have no other use.
type chain struct {
	cost       int32  // in ops
	newestCost int32  // of the newest leaf
	newest     uint64 // its serial
}

const (
	maxBacklog   = 4096
	maxOps       = 4 * maxBacklog
	bytesPerOp   = 32 << 10       // so the limit is 128 MiB
	mostLeafCost = maxBacklog / 4 // one large leaf is no backlog
)

var replacedBytes atomic.Int64

// NoteReplaced records that a variable has left its memory to the nodes that
// read it, which may now be all that keeps that alive.
func NoteReplaced(bytes int) { replacedBytes.Add(int64(bytes)) }

// include accounts for one more input.
func (b *backlog) include(in *Node) {
	other := in.backlog
	switch m := in.Memory(); {
	case m == nil:
		if !in.counted.Swap(true) {
			b.ops = min(b.ops+other.ops+1, 1<<29)
		}
	case in.resident:
		other = backlog{replaced: replacedBytes.Load() + 1}
	default:
		other = backlog{}
		if cost := int32(min(m.Size/bytesPerOp, mostLeafCost)); cost > 0 {
			other.chain = chain{cost, cost, in.Serial}
		}
	}
	if other.replaced != 0 && (b.replaced == 0 || other.replaced < b.replaced) {
		b.replaced = other.replaced
	}
	b.extend(other.chain)
}

func (c *chain) extend(other chain) {
	if other.cost = min(other.cost+1, 1<<30); other.cost > c.cost {
		*c, other = other, *c
	}
	// A leaf that is newer than all of the costlier input's has not been counted.
	if other.newest > c.newest {
		*c = chain{c.cost + other.newestCost, other.newestCost, other.newest}
	}
}

// Overdue reports whether a new node should be evaluated at once, so that a
// loop whose results are never read runs in flat memory.
func (n *Node) Overdue() bool {
	b := &n.backlog
	late := b.cost > maxBacklog || b.ops > maxOps || b.replaced != 0 && replacedBytes.Load()-b.replaced > maxBacklog*bytesPerOp
	if n.Op().Kind == View {
		late = b.cost > 2*maxBacklog // a view is not worth evaluating, and a broadcast one may be vast
	}
	return late && !n.Traced && !n.Taped()
}
