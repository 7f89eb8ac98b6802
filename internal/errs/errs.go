// Package errs holds the one error type that Kiln panics with.
package errs

import (
	"fmt"
	"runtime"
	"strings"
)

// Error reports misuse of an op, or bad data that an op met.
type Error struct {
	Op      string // the op that failed
	Message string
	Caller  string // file:line of the user's call into Kiln
}

func (e *Error) Error() string { return e.Op + ": " + e.Message }

// New returns an error of op, placed at the user's call.
func New(op, format string, args ...any) *Error {
	return &Error{Op: op, Message: fmt.Sprintf(format, args...), Caller: caller()}
}

// Try runs f and returns the *Error that it panics with, if any.
func Try(f func()) (err error) {
	defer func() {
		switch failure := recover().(type) {
		case nil:
		case *Error:
			err = failure
		default:
			panic(failure)
		}
	}()
	f()
	return nil
}

func caller() string {
	const module = "github.com/kiln/kiln"
	var stack [64]uintptr
	frames := runtime.CallersFrames(stack[:runtime.Callers(1, stack[:])])
	for {
		frame, more := frames.Next()
		if !more || !strings.HasPrefix(frame.Function, module) || strings.HasSuffix(frame.File, "_test.go") {
			return fmt.Sprintf("%s:%d", frame.File, frame.Line)
		}
	}
}
