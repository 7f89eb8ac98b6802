package cuda

import (
	"slices"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/ir"
)

// An order is what a sequence knows of its commands while they are being added.
type order struct {
	ends    map[int]int // the last command of each step, and the last to use each of the things below
	settled int         // the commands before this one precede the last that can fail
}

// What commands share beyond their steps' arguments.
const (
	lastScratch = -1 - iota
	lastWorkspace
	lastFault
)

// add appends a command for a phase of a step. One that can fail runs alone, so
// that the fault reported is the first, and no later command has any effect.
func (s *sequence) add(c *command, step int, st device.Step, p ir.Phase) {
	taken := []int{step}
	if c.refs[0].Slot == scratchSlot {
		taken = append(taken, lastScratch)
	} else if p.Product != nil {
		taken = append(taken, lastWorkspace)
	}
	for _, key := range slices.Concat(st.After, taken, []int{lastFault}) {
		if earlier, ok := s.ends[key]; ok {
			c.after = append(c.after, earlier)
		}
	}
	if st.Faults {
		for taken = append(taken, lastFault); s.settled < len(s.commands); s.settled++ {
			c.after = append(c.after, s.settled)
		}
	}
	for _, key := range taken {
		s.ends[key] = len(s.commands)
	}
	c.step, s.commands = step, append(s.commands, c)
}

// graphLanes is how many of a graph's commands may run at once. That hides the
// latency of small ones, such as an optimiser's for each bias.
const graphLanes = 8

// A clock holds, for each lane, how many of a sequence's commands came up to
// the last one there that is known to be done.
type clock [graphLanes]int

// inLanes deals commands to lanes, each of which runs in order, and returns those
// that each must wait for. That is one from each lane at most, and none that
// another of them has waited for.
func inLanes(commands []*command) (waits [][]int) {
	var ends clock
	clocks, lanes := make([]clock, len(commands)), make([]int, len(commands))
	for i, c := range commands {
		var direct []int
		follow := func(earlier int) {
			if clocks[i][lanes[earlier]] <= earlier {
				direct = append(direct, earlier)
				for lane, done := range clocks[earlier] {
					clocks[i][lane] = max(clocks[i][lane], done)
				}
			}
		}
		for _, earlier := range slices.Backward(slices.Sorted(slices.Values(c.after))) {
			follow(earlier)
		}
		// The best lane is the latest that it waits for anyway, and the next best has rested longest.
		rank := func(lane int) int {
			if clocks[i][lane] == ends[lane] {
				return ends[lane]
			}
			return -ends[lane]
		}
		for lane := range graphLanes {
			if rank(lane) > rank(lanes[i]) {
				lanes[i] = lane
			}
		}
		if end := ends[lanes[i]]; end > 0 {
			if follow(end - 1); len(direct) > 1 {
				direct = slices.DeleteFunc(direct, func(earlier int) bool { return earlier != end-1 && clocks[end-1][lanes[earlier]] > earlier })
			}
		}
		ends[lanes[i]], clocks[i][lanes[i]], waits = i+1, i+1, append(waits, direct)
	}
	return waits
}
