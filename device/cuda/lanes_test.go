package cuda

import (
	"math/rand/v2"
	"testing"
)

func TestLanesKeepEveryOrderThatIsNeeded(t *testing.T) {
	r, commands := rand.New(rand.NewPCG(1, 2)), make([]*command, 64)
	for i := range commands {
		commands[i] = new(command)
		for range r.IntN(min(i, 3) + 1) {
			commands[i].after = append(commands[i].after, r.IntN(i))
		}
	}
	ancestors := make([]uint64, len(commands))
	for i, waits := range inLanes(commands) {
		var implied uint64
		for _, earlier := range waits {
			implied |= ancestors[earlier]
			ancestors[i] |= ancestors[earlier] | 1<<earlier
		}
		for _, earlier := range commands[i].after {
			if ancestors[i]>>earlier&1 == 0 {
				t.Errorf("command %d does not wait for %d", i, earlier)
			}
		}
		for _, earlier := range waits {
			if implied>>earlier&1 == 1 {
				t.Errorf("command %d waits twice for %d", i, earlier)
			}
		}
	}
}

func TestIndependentCommandsTakeAllLanes(t *testing.T) {
	commands := make([]*command, 3*graphLanes)
	for i := range commands {
		commands[i] = new(command)
	}
	for i, waits := range inLanes(commands) {
		if len(waits) != min(i/graphLanes, 1) || len(waits) == 1 && waits[0] != i-graphLanes {
			t.Errorf("command %d waits for %v", i, waits)
		}
	}
}
