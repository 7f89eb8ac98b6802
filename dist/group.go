// Package dist trains one model in several processes, each on its part of a batch.
//
// A launcher starts the processes, which are called ranks:
//
//	mpirun -n 4 ./program
//
// Each joins the [Group], computes gradients, and takes their [Group.Mean] before its optimiser's step.
// MPI (Open MPI or MPICH) connects the ranks, and NCCL their GPUs. Both are loaded at run time, with
// no cgo. A process that no launcher started is a group of one, and loads nothing.
//
// Methods that involve the other ranks are collectives. All ranks must call the same ones in the same
// order, one at a time. Otherwise they get an error, which says what each was doing.
package dist

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"
	"unsafe"

	"github.com/kiln/kiln/internal/dtype"
	"github.com/kiln/kiln/internal/mpi"
)

// Options configure a group. The zero value is the usual choice.
type Options struct {
	// Timeout is how long a rank waits for the others before it ends the job. The default is 30 minutes.
	Timeout time.Duration
	// BucketBytes is the size from which tensors are sent without waiting for more to join them. The
	// default is an eighth of the tensors in a call, but between 1 and 32 MiB.
	BucketBytes int
}

// Group is the ranks of a job, as one of them sees it.
type Group struct {
	rank, size  int
	bucketBytes int
	peers       *peers // nil if no launcher started the process
	machine     machine
}

// Join returns the group that this process was launched in. Unless the environment sets GOMAXPROCS,
// it lowers that to this rank's share of the machine's cores. A launched process can join only once.
func Join(options Options) (*Group, error) {
	if options.Timeout < 0 || options.BucketBytes < 0 {
		return nil, fmt.Errorf("dist: the options %+v must not be negative", options)
	}
	g := &Group{size: 1, bucketBytes: options.BucketBytes}
	if !mpi.Launched() {
		return g, nil
	}
	world, err := mpi.Start(cmp.Or(options.Timeout, 30*time.Minute))
	if err != nil {
		return nil, err
	}
	g.rank, g.size, g.peers = world.Rank, world.Size, &peers{world: world}
	return g, g.shareMachine()
}

// Rank returns this process's number, counted from 0.
func (g *Group) Rank() int { return g.rank }

// Size returns the number of ranks.
func (g *Group) Size() int { return g.size }

// Barrier returns once all ranks have called it.
func (g *Group) Barrier() error { return g.together("Barrier", func(*mpi.World) {}) }

// Sum replaces each value by its sum over the ranks.
func (g *Group) Sum(values []float64) error {
	return g.together(fmt.Sprintf("Sum of %d values", len(values)), func(w *mpi.World) {
		w.Sum(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*dtype.F64.Size()), dtype.F64)
	})
}

// Broadcast returns the data of rank 0. What the others pass is ignored.
func (g *Group) Broadcast(data []byte) ([]byte, error) {
	if err := g.together("Broadcast", func(w *mpi.World) { data = broadcast(w, data, 0) }); err != nil {
		return nil, err
	}
	return data, nil
}

// together runs a job if all ranks have come to the same collective. A group of one needs none.
func (g *Group) together(collective string, job func(*mpi.World)) error {
	if g.peers == nil {
		return nil
	}
	return g.peers.together(collective, job)
}

// Close leaves the group, and returns once all ranks have. The collectives that others call meanwhile
// fail, and so does Close. So a rank that meets an error can simply close the group and return it.
// A rank that ends without it counts as dead.
func (g *Group) Close() error {
	if g.peers == nil || g.peers.closed.Load() {
		return nil
	}
	return g.peers.close()
}

// Abort prints an error and ends all ranks at once, with exit status 1. Any goroutine may call it.
func (g *Group) Abort(cause error) {
	if g.peers != nil && !g.peers.closed.Load() {
		g.peers.world.Abort(cause)
	}
	fmt.Fprintln(os.Stderr, cause)
	os.Exit(1)
}

var errClosed = errors.New("the group is closed")
