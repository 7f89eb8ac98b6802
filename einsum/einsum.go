package einsum

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/kiln/kiln/internal/cache"
)

// ManyRuns is the Options.Runs at which a contraction of a millisecond gets the whole default effort.
const ManyRuns = 10_000

// Options steer a search. The zero value suits a plan that is run a few times.
type Options struct {
	// Path is an order to follow instead of searching. Only within an entry of
	// three or more positions is the order still searched.
	Path Path
	// Trials is the budget of a search that cannot be exact. Later trials are
	// longer. If it is 0, trials go on for about as long as running the best plan
	// would take, up to a second or two.
	Trials int
	// Runs is how often the plan will be run, which scales that default effort.
	Runs int
	// Seed chooses among the sequences of trials.
	Seed uint64
	// MaxElements, if it is not 0, bounds each intermediate, but not the operands
	// or the result. Labels are sliced until they fit.
	MaxElements int
}

// Search returns a plan for an expression on operands of the given shapes.
// Recent plans are cached.
func Search(spec string, shapes [][]int, o Options) (*Plan, error) {
	return cached(append(o.key('s', shapes), spec...), shapes, o, func() (*expression, error) { return parse(spec) })
}

// SearchLabels is Search for labels that are integers from 0 on, or Ellipsis.
// An empty output is a scalar; see ImplicitOutput.
func SearchLabels(inputs [][]int, output []int, shapes [][]int, o Options) (*Plan, error) {
	key := appendLists(appendLists(o.key('l', shapes), inputs...), output)
	return cached(key, shapes, o, func() (*expression, error) { return fromLabels(inputs, output) })
}

var plans = cache.New[string, *Plan](256, 32<<20)

// bytesPerKeyByte is about how a plan's size compares with its key's, which also has every label.
const bytesPerKeyByte = 64

func cached(key []byte, shapes [][]int, o Options, read func() (*expression, error)) (*Plan, error) {
	if plan, ok := plans.Get(string(key)); ok {
		return plan, nil
	}
	e, err := read()
	if err != nil {
		return nil, err
	}
	plan, err := newPlan(e, shapes, o)
	if err == nil {
		plans.Add(string(key), plan, bytesPerKeyByte*len(key))
	}
	return plan, err
}

func (o Options) key(notation byte, shapes [][]int) []byte {
	key := binary.AppendUvarint(append(make([]byte, 0, 64), notation), o.Seed)
	key = appendLists(key, []int{o.Trials, o.Runs, o.MaxElements})
	return appendLists(appendLists(key, o.Path...), shapes...)
}

func appendLists(key []byte, lists ...[]int) []byte {
	key = binary.AppendUvarint(key, uint64(len(lists)))
	for _, list := range lists {
		key = binary.AppendUvarint(key, uint64(len(list)))
		for _, n := range list {
			key = binary.AppendVarint(key, int64(n))
		}
	}
	return key
}

func newPlan(e *expression, shapes [][]int, o Options) (*Plan, error) {
	if o.Trials < 0 || o.Runs < 0 || o.MaxElements < 0 {
		return nil, fmt.Errorf("trials (%d), runs (%d) and the memory limit (%d) cannot be negative", o.Trials, o.Runs, o.MaxElements)
	}
	p, err := newProblem(e, shapes)
	if err != nil {
		return nil, err
	}
	if len(o.Path) > 0 {
		if len(e.groups) > 1 {
			return nil, errors.New("both a path and parentheses give the order; use one of them")
		}
		if e.groups, err = o.Path.groups(len(shapes)); err != nil {
			return nil, err
		}
	}
	orders := make([]order, len(e.groups))
	plan := p.plan(p.sizes, func(group int, net *network) order {
		orders[group] = net.search(o)
		return orders[group]
	})
	if o.MaxElements > 0 {
		plan = plan.sliced(float64(o.MaxElements), orders)
	}
	return plan, nil
}
