package plan

import (
	"cmp"
	"slices"
)

// precedence returns, for each of the steps whose arrays have been laid out, the
// earlier ones that it must follow: those that store what it loads, and those that
// use what lay before in the memory where it stores.
func (b *builder) precedence() [][]int {
	replaced := map[*storage]*storage{}
	for _, root := range b.roots {
		if root.replaces != nil {
			replaced[root.storage] = root.replaces.storage
		}
	}
	var occupied tenancies
	users, writers, evicted := map[*storage][]int{}, map[*storage][]int{}, map[*storage][]*storage{}
	after := make([][]int, len(b.steps))
	for i, st := range b.steps {
		for _, s := range st.args {
			switch {
			case st.onlyReads(s):
				after[i] = append(after[i], writers[s]...)
			case s.place == arena && writers[s] == nil:
				evicted[s] = occupied.take(s)
				fallthrough
			default: // the writers of a concatenation store different parts, in any order
				for _, old := range append(evicted[s], replaced[s]) {
					after[i] = append(after[i], users[old]...)
				}
				writers[s] = append(writers[s], i)
			}
		}
		for _, s := range st.args {
			users[s] = append(users[s], i)
		}
	}
	return after
}

func (st *step) onlyReads(s *storage) bool {
	return slices.ContainsFunc(st.sources, func(from source) bool { return from.storage == s })
}

// A tenancy is a range of the arena, and the last array that lay there.
type tenancy struct {
	from, to int
	tenant   *storage
}

// tenancies are in order, and do not overlap.
type tenancies []tenancy

// take gives an array its range, and returns those that it displaces.
func (t *tenancies) take(s *storage) (evicted []*storage) {
	from, to, all := s.slot, s.slot+s.bytes, *t
	first, _ := slices.BinarySearchFunc(all, from+1, func(x tenancy, at int) int { return cmp.Compare(x.to, at) })
	end, parts := first, []tenancy{{from, to, s}}
	for ; end < len(all) && all[end].from < to; end++ {
		old := all[end]
		if evicted = append(evicted, old.tenant); old.from < from {
			parts = slices.Insert(parts, 0, tenancy{old.from, from, old.tenant})
		}
		if old.to > to {
			parts = append(parts, tenancy{to, old.to, old.tenant})
		}
	}
	*t = slices.Replace(all, first, end, parts...)
	return evicted
}
