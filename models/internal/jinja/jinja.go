// Package jinja runs chat templates, which are written in Jinja, as transformers runs them.
//
// A template is a stranger's program, and Go cannot recover from a full stack or from exhausted memory.
// So every step and every byte is paid for from one budget, before it is taken.
package jinja

import (
	"fmt"
	"maps"
	"strings"
)

const (
	maxSource = 1 << 20
	maxDepth  = 1000
	maxWork   = 1 << 27 // in bytes that are read or written

	stepCost  = 32 // of an expression, a statement or an element
	scopeCost = 256
)

// A Template never changes, so goroutines may share it.
type Template struct {
	body statement
	work int // that a run may take
}

// Parse reads a template.
func Parse(source string) (t Template, err error) {
	defer catch(&err)
	if len(source) > maxSource {
		fail("it has more than %d bytes", maxSource)
	}
	p := parser{tokens: scan(source)}
	return Template{p.block(), maxWork}, nil
}

// Render runs the template. A variable is nil, a bool, an int, a string, a [Dict], or a []any of those.
func (t Template) Render(variables map[string]any) (text string, err error) {
	defer catch(&err)
	top := scope{budget: &budget{work: t.work}, variables: map[string]any{}}
	for name, f := range functions {
		top.set(name, f)
	}
	maps.Copy(top.variables, variables)
	return top.capture(t.body), nil
}

type failure struct{ error }

func fail(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

func catch(err *error) {
	switch problem := recover().(type) {
	case nil:
	case failure:
		*err = problem.error
	default:
		panic(problem)
	}
}

type budget struct{ work, depth int }

func (b *budget) spend(count, each int) {
	if each > 0 && count > b.work/each {
		fail("it takes too many steps or too much memory")
	}
	b.work -= count * each
}

// enter begins a step that may have others inside it, and leave ends it.
func (b *budget) enter() {
	b.spend(1, stepCost)
	if b.depth++; b.depth > maxDepth {
		fail("it recurses or nests more than %d deep", maxDepth)
	}
}

func (b *budget) leave() { b.depth-- }

// A scope has the variables of the template, of a macro's call or of one turn of a loop.
type scope struct {
	*budget
	variables map[string]any
	parent    *scope
	out       *strings.Builder
}

func (s *scope) child() *scope {
	s.spend(1, scopeCost)
	return &scope{s.budget, map[string]any{}, s, s.out}
}

func (s *scope) lookUp(name string) any {
	for in := s; in != nil; in = in.parent {
		s.spend(1, len(name)+stepCost)
		if value, found := in.variables[name]; found {
			return value
		}
	}
	return undefined(name)
}

func (s *scope) set(name string, value any) {
	s.spend(1, len(name)+stepCost)
	s.variables[name] = value
}

func (s *scope) write(text string) {
	s.spend(len(text), 1)
	s.out.WriteString(text)
}

// capture runs a block in a scope that is new, and returns what it writes.
func (s *scope) capture(body statement) string {
	s.out = new(strings.Builder)
	body(s)
	return s.out.String()
}
