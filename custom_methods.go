package kiln

import (
	"reflect"
	"sync"

	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/kernel"
)

// The optional methods of an Op.
type (
	kerneler interface {
		Kernel(k *kernel.Builder, in, out []*kernel.Buffer)
	}
	backwarder interface {
		Backward(b *Backward) []*Tensor
	}
	backwardKerneler interface {
		BackwardKernel(k *kernel.Builder, b kernel.Backward)
	}
	likener    interface{ Like(in []*Tensor) []*Tensor }
	saver      interface{ Saved() int }
	onceReader interface{ ReadsOnce(input int) bool }
	overwriter interface{ Overwrites(result int) (input int) }
)

// opTypes holds the types that have passed requireOpType.
var opTypes sync.Map

// requireOpType refuses a type that is no cache key, or has an optional method
// that Apply would pass over in silence.
func requireOpType(t reflect.Type) {
	if _, passed := opTypes.Load(t); passed {
		return
	}
	if t == nil || !isPlainData(t) {
		panic(errs.New("apply", "an op must be a value made of numbers, bools and strings, which %v is not; pass tensors as inputs", t))
	}
	// The names are constants so that the linker can still drop all other unused methods.
	p, found := reflect.PointerTo(t), func(_ reflect.Method, ok bool) bool { return ok }
	requireMethod[kerneler](t, found(p.MethodByName("Kernel")))
	requireMethod[backwarder](t, found(p.MethodByName("Backward")))
	requireMethod[backwardKerneler](t, found(p.MethodByName("BackwardKernel")))
	requireMethod[likener](t, found(p.MethodByName("Like")))
	requireMethod[saver](t, found(p.MethodByName("Saved")))
	requireMethod[onceReader](t, found(p.MethodByName("ReadsOnce")))
	requireMethod[overwriter](t, found(p.MethodByName("Overwrites")))
	opTypes.Store(t, true)
}

func requireMethod[Interface any](t reflect.Type, hasItsName bool) {
	if want := reflect.TypeFor[Interface](); hasItsName && !t.Implements(want) {
		method := want.Method(0)
		panic(errs.New("apply", "the %s method of %v must have a value receiver and the type %v", method.Name, t, method.Type))
	}
}

func isPlainData(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return isPlainData(t.Elem())
	case reflect.Struct:
		for i := range t.NumField() {
			if !isPlainData(t.Field(i).Type) {
				return false
			}
		}
		return true
	}
	return t.Kind() <= reflect.Complex128 || t.Kind() == reflect.String
}
