package kiln

import (
	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/kernel"
)

// Error is what Kiln panics with. Its fields are Op, the name of the op that
// failed; Message; and Caller, the file and line of the call into Kiln.
type Error = errs.Error

// Try runs f and returns the *Error that it panics with, if any. Other panics
// pass through.
func Try(f func()) error { return errs.Try(f) }

// Errorf returns an error of an op, placed at the call into Kiln. A custom op
// panics with one when it is misused.
func Errorf(op, format string, args ...any) *Error { return errs.New(op, format, args...) }

func requireFunction(op string, isNil bool) {
	if isNil {
		panic(errs.New(op, "the function is nil"))
	}
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

// Require returns t, but makes it an error with the given message to compute
// it, or a gradient through it, unless all of ok is true. Variables are not
// written after such an error.
func (t *Tensor) Require(ok *Tensor, message string) *Tensor {
	t.given("require")
	requireBool("require", ok)
	op := pointwiseOp("require", func(k *kernel.Builder, x []kernel.Value) kernel.Value {
		k.Check(x[1], message)
		return x[0]
	}, func(b *Backward) []*Tensor {
		return []*Tensor{b.Grads[0].Require(b.Inputs[1], message), nil}
	}, t, ok.All())
	op.Identity = hashOf(message)
	return record(op, t.DType(), t.shape())
}
