package nvidia

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/kiln/kiln/internal/dtype"
	"github.com/kiln/kiln/internal/dynlib"
)

var nccl struct {
	GetVersion     func(version *int32) ncclResult
	GetErrorString func(result ncclResult) string
	GetLastError   func(comm uintptr) string
	GetUniqueID    func(id unsafe.Pointer) ncclResult `symbol:"GetUniqueId"`
	// Unlike ncclCommInitRank, it takes the id by its address.
	CommInitRankScalable func(comm *uintptr, size, rank, ids int32, id unsafe.Pointer, config uintptr) ncclResult
	CommGetAsyncError    func(comm uintptr, result *ncclResult) ncclResult
	CommDestroy          func(comm uintptr) ncclResult
	AllReduce            func(from, to, count uintptr, dataType, op int32, comm, stream uintptr) ncclResult
	Broadcast            func(from, to, count uintptr, dataType, root int32, comm, stream uintptr) ncclResult
}

const (
	ncclIDBytes = 128
	ncclSum     = 0
)

var ncclTypes = map[dtype.DType]int32{dtype.U8: 1, dtype.I32: 2, dtype.I64: 4, dtype.F32: 7, dtype.F64: 8}

type ncclResult int32

func (r ncclResult) err() error {
	if r == 0 {
		return nil
	}
	return fmt.Errorf("NCCL: %s: %s", nccl.GetErrorString(r), nccl.GetLastError(0))
}

// LoadNCCL loads the library, and returns its name and version.
var LoadNCCL = sync.OnceValues(func() (string, error) {
	library, err := dynlib.Search{Names: []string{"libnccl.so.2"}, Variable: searchVariable, Folders: toolkitFolders()}.Open()
	if err == nil {
		err = library.Bind("nccl", &nccl)
	}
	if err != nil {
		return "", fmt.Errorf("%w; install NCCL 2.23 or later (nvidia-nccl-cu12 or -cu13 from pip, or nccl from conda-forge)", err)
	}
	var version int32
	err = nccl.GetVersion(&version).err()
	return fmt.Sprintf("NCCL %d.%d.%d", version/10000, version/100%100, version%100), err
})

// NewCommunicatorID returns what all the ranks must pass to NewCommunicator.
func NewCommunicatorID() ([]byte, error) {
	id := make([]byte, ncclIDBytes)
	return id, nccl.GetUniqueID(unsafe.Pointer(&id[0])).err()
}

// Communicator joins a card to those of other ranks. All its methods but Broken
// need the card's context to be current.
type Communicator struct{ handle uintptr }

// NewCommunicator returns once all the ranks have called it, each for a card of its own.
func NewCommunicator(id []byte, rank, size int) (*Communicator, error) {
	c := new(Communicator)
	return c, nccl.CommInitRankScalable(&c.handle, int32(size), int32(rank), 1, unsafe.Pointer(&id[0]), 0).err()
}

// Sum enqueues replacing an array by its sum over the ranks.
func (c *Communicator) Sum(stream, address uintptr, t dtype.DType, count int) error {
	return nccl.AllReduce(address, address, uintptr(count), ncclTypes[t], ncclSum, c.handle, stream).err()
}

// Broadcast enqueues replacing some bytes by those of rank 0.
func (c *Communicator) Broadcast(stream, address uintptr, bytes int) error {
	return nccl.Broadcast(address, address, uintptr(bytes), ncclTypes[dtype.U8], 0, c.handle, stream).err()
}

// Broken returns any error that enqueued work has met, such as a lost connection.
func (c *Communicator) Broken() error {
	var met ncclResult
	if err := nccl.CommGetAsyncError(c.handle, &met).err(); err != nil {
		return err
	}
	return met.err()
}

// Destroy frees the communicator. All the ranks must call it.
func (c *Communicator) Destroy() error { return nccl.CommDestroy(c.handle).err() }
