package plan

import "slices"

// An extent is the bytes of the arena from start up to end.
type extent struct{ start, end int }

// extents are in order, and none touches the next.
type extents []extent

// firstBeyond returns the number of the first extent that ends after an offset.
func (all extents) firstBeyond(offset int) int {
	i, _ := slices.BinarySearchFunc(all, offset, func(e extent, offset int) int { return e.end - offset - 1 })
	return i
}

func (all *extents) add(e extent) {
	from := all.firstBeyond(e.start - 1)
	to := from
	for ; to < len(*all) && (*all)[to].start <= e.end; to++ {
		e = extent{min(e.start, (*all)[to].start), max(e.end, (*all)[to].end)}
	}
	*all = slices.Replace(*all, from, to, e)
}

// An occupancy says what is taken of the arena at which steps. It is a segment tree over the steps,
// so that a plan of n arrays is laid out in about n log n time. Node i has the children 2i and
// 2i+1, and the second half of the nodes are single steps.
type occupancy []struct {
	throughout extents // at all of the node's steps; its ancestors' are not repeated
	sometimes  extents // at some of them, likewise
}

// visit calls within for the nodes that make up the steps from first to last, and around for
// their ancestors.
func (o occupancy) visit(first, last int, within, around func(node int)) {
	var descend func(node, from, to int)
	descend = func(node, from, to int) {
		switch middle := (from + to) / 2; {
		case to <= first || from > last:
		case first <= from && to <= last+1:
			within(node)
		default:
			around(node)
			descend(2*node, from, middle)
			descend(2*node+1, middle, to)
		}
	}
	descend(1, 0, len(o)/2)
}

// take marks an extent from the first step to the last.
func (o occupancy) take(first, last int, e extent) {
	o.visit(first, last, func(node int) {
		o[node].throughout.add(e)
		o[node].sometimes.add(e)
	}, func(node int) { o[node].sometimes.add(e) })
}

// appendTaken appends lists that together hold what is taken at any step from first to last.
func (o occupancy) appendTaken(lists []extents, first, last int) []extents {
	o.visit(first, last,
		func(node int) { lists = append(lists, o[node].sometimes) },
		func(node int) { lists = append(lists, o[node].throughout) })
	return lists
}
