package cuda

import (
	"cmp"

	"github.com/kiln/kiln/internal/nvidia"
)

const (
	minGraphCommands = 4 // fewer are launched as fast one by one
	runsBeforeGraph  = 2 // making a graph costs as much as several runs
)

// A graph replays a sequence's commands with one call. It is empty until built.
type graph struct {
	template, executable uintptr
	nodes                []uintptr // of each command
}

// launch enqueues the commands, with the addresses that they have now.
func (gr *graph) launch(commands []*command, stream uintptr) error {
	// The driver refuses an update that changes which kernels a library launches.
	if gr.executable == 0 || gr.update(commands) != nil {
		if err := gr.build(commands); err != nil {
			return cmp.Or(err, gr.destroy())
		}
	}
	return driver.GraphLaunch.Call(gr.executable, stream)
}

func (gr *graph) update(commands []*command) error {
	for i, c := range commands {
		if c.moved {
			if err := c.updateNode(gr.executable, gr.nodes[i]); err != nil {
				return err
			}
			c.moved = false
		}
	}
	return nil
}

func (gr *graph) build(commands []*command) error {
	if err := cmp.Or(gr.destroy(), driver.GraphCreate.Create(&gr.template, 0)); err != nil {
		return err
	}
	for i, waits := range inLanes(commands) {
		c, after, nodes := commands[i], make([]*command, len(waits)), make([]uintptr, len(waits))
		for j, earlier := range waits {
			after[j], nodes[j] = commands[earlier], gr.nodes[earlier]
		}
		node, err := gr.add(c, after, nodes)
		if err != nil {
			return err
		}
		gr.nodes, c.moved = append(gr.nodes, node), false
	}
	return driver.GraphInstantiateWithFlags.Create(&gr.executable, gr.template, 0)
}

// add adds a command that follows some others, which have the given nodes. Starting
// a kernel while the one before it still runs hides a fifth of a small one's time.
func (gr *graph) add(c *command, after []*command, nodes []uintptr) (uintptr, error) {
	if len(after) != 1 || !after[0].releasesEarly || !c.startsEarly {
		return c.addNode(gr.template, nodes)
	}
	node, err := c.addNode(gr.template, nil)
	if err != nil {
		return 0, err
	}
	return node, nvidia.AddEarlyEdge(gr.template, nodes[0], node)
}

// destroy empties the graph. The driver lets any launch of it finish.
func (gr *graph) destroy() (err error) {
	if gr.executable != 0 {
		err = driver.GraphExecDestroy.Call(gr.executable)
	}
	if gr.template != 0 {
		err = cmp.Or(err, driver.GraphDestroy.Call(gr.template))
	}
	*gr = graph{}
	return err
}
