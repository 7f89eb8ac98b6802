package graph

// backlog is a lower bound on what a pending node keeps alive: its longest
// chain of ops, and leaves that may have no other use. A sum over inputs would
// count shared work again and again.
type backlog struct {
	cost       int32  // in ops
	newestCost int32  // of the newest leaf
	newest     uint64 // its serial
}

const (
	maxBacklog   = 4096
	bytesPerOp   = 32 << 10       // so the limit is 128 MiB
	mostLeafCost = maxBacklog / 4 // one large leaf is no backlog
)

// include accounts for one more input.
func (b *backlog) include(in *Node) {
	other := in.backlog
	if m := in.Memory(); m != nil {
		other = backlog{}
		if cost := int32(min(m.Size/bytesPerOp, mostLeafCost)); cost > 0 && !in.resident {
			other = backlog{cost, cost, in.Serial}
		}
	}
	if other.cost = min(other.cost+1, 1<<30); other.cost > b.cost {
		*b, other = other, *b
	}
	// A leaf that is newer than all of the costlier input's has not been counted.
	if other.newest > b.newest {
		*b = backlog{b.cost + other.newestCost, other.newestCost, other.newest}
	}
}

// Overdue reports whether a new node should be evaluated at once, so that a
// loop whose results are never read runs in flat memory.
func (n *Node) Overdue() bool {
	limit := int32(maxBacklog)
	if n.Op().Kind == View {
		limit *= 2 // a view is not worth evaluating, and a broadcast one may be vast
	}
	return n.backlog.cost > limit && !n.Traced && !n.Taped()
}
