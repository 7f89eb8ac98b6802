package jinja

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// A Dict is a mapping that keeps its order.
type Dict []Entry

// An Entry is a key of a [Dict], and its value.
type Entry struct{ Key, Value any }

type (
	undefined string           // the name that has no value
	namespace struct{ *scope } // the only value that changes; nothing walks it, so it may hold itself
	function  func(call) any

	// A turn is what a loop's body knows as loop.
	turn struct {
		items []any
		index int
	}
)

func describe(value any) string {
	switch v := value.(type) {
	case nil:
		return "none"
	case undefined:
		return "the undefined " + strconv.Quote(string(v))
	case bool:
		return "a boolean"
	case int:
		return "an integer"
	case string:
		return "a string"
	case []any:
		return "a list"
	case Dict:
		return "a mapping"
	case namespace:
		return "a namespace"
	case function:
		return "a function"
	}
	return "a loop"
}

func is[T any](value any) bool {
	_, ok := value.(T)
	return ok
}

func as[T any](value any) T {
	v, ok := value.(T)
	if !ok {
		fail("it uses %s as %s", describe(value), describe(v))
	}
	return v
}

func unsupported(what, name string) any {
	fail("the %s %.40q is not supported", what, name)
	return nil
}

func isTrue(value any) bool {
	switch v := value.(type) {
	case nil, undefined:
		return false
	case bool, int, string:
		return v != false && v != 0 && v != ""
	case []any:
		return len(v) > 0
	case Dict:
		return len(v) > 0
	}
	return true
}

func textOf(value any) string {
	switch v := value.(type) {
	case undefined:
		return ""
	case nil:
		return "None"
	case bool:
		return map[bool]string{false: "False", true: "True"}[v]
	case int:
		return strconv.Itoa(v)
	}
	return as[string](value)
}

// elements returns what a loop over a value visits.
func (s *scope) elements(value any) []any {
	switch v := value.(type) {
	case undefined:
		return nil
	case string:
		s.spend(len(v), 2*stepCost)
		return mapped(strings.Split(v, ""), func(character string) any { return character })
	case Dict:
		s.spend(len(v), stepCost)
		return mapped(v, func(e Entry) any { return e.Key })
	}
	list := as[[]any](value)
	s.spend(len(list), stepCost)
	return list
}

func mapped[T, U any](values []T, f func(T) U) []U {
	results := make([]U, len(values))
	for i, value := range values {
		results[i] = f(value)
	}
	return results
}

func (s *scope) equal(a, b any) bool {
	s.enter()
	defer s.leave()
	switch x := a.(type) {
	case undefined:
		return is[undefined](b)
	case string:
		y, ok := b.(string)
		s.spend(min(len(x), len(y)), 1)
		return ok && x == y
	case []any:
		y, ok := b.([]any)
		return ok && slices.EqualFunc(x, y, s.equal)
	case Dict:
		y, ok := b.(Dict)
		return ok && len(x) == len(y) && !slices.ContainsFunc(x, func(e Entry) bool { return !s.equal(e.Value, s.item(y, e.Key)) })
	case function:
		return false
	}
	return a == b
}

func (s *scope) find(d Dict, key any) (value any, found bool) {
	for _, e := range slices.Backward(d) {
		if s.equal(e.Key, key) {
			return e.Value, true
		}
	}
	return nil, false
}

// item returns object[key].
func (s *scope) item(object, key any) any {
	switch v := object.(type) {
	case undefined:
		fail("it looks inside %s", describe(v))
	case Dict:
		if value, found := s.find(v, key); found {
			return value
		}
	case namespace:
		return v.lookUp(as[string](key))
	case *turn:
		return v.attribute(as[string](key))
	case string:
		if is[int](key) {
			return s.item(s.elements(v), key)
		}
	case []any:
		if i, ok := key.(int); ok && -len(v) <= i && i < len(v) {
			return v[(i+len(v))%len(v)]
		}
	}
	return undefined(textOf(key))
}

func (t *turn) attribute(name string) any {
	switch after := len(t.items) - 1 - t.index; {
	case name == "index0":
		return t.index
	case name == "index":
		return t.index + 1
	case name == "revindex0":
		return after
	case name == "revindex":
		return after + 1
	case name == "first":
		return t.index == 0
	case name == "last":
		return after == 0
	case name == "length":
		return len(t.items)
	case name == "previtem" && t.index > 0:
		return t.items[t.index-1]
	case name == "nextitem" && after > 0:
		return t.items[t.index+1]
	}
	return undefined(name)
}

// slice returns object[start:stop:stride].
func (s *scope) slice(object, start, stop, stride any) any {
	items, step := s.elements(object), 1
	if stride != nil {
		if step = min(max(as[int](stride), -len(items)-1), len(items)+1); step == 0 {
			fail("a slice has a step of 0")
		}
	}
	first, last := 0, len(items)
	if step < 0 {
		first, last = len(items)-1, -1
	}
	position := func(bound any, otherwise int) int {
		if bound == nil {
			return otherwise
		}
		i := as[int](bound)
		if i < 0 {
			i += len(items)
		}
		return min(max(i, min(first, last)), max(first, last))
	}
	var part []any
	for i, end := position(start, first), position(stop, last); (end-i)*step > 0; i += step {
		part = append(part, items[i])
	}
	if is[string](object) {
		return s.join(part, "")
	}
	return part
}

func (s *scope) join(items []any, separator string) string {
	texts := mapped(items, textOf)
	for _, text := range texts {
		s.spend(1, len(text)+len(separator))
	}
	return strings.Join(texts, separator)
}

func (s *scope) contains(container, value any) bool {
	if text, ok := container.(string); ok {
		s.spend(len(text), 1)
		return strings.Contains(text, as[string](value))
	}
	return slices.ContainsFunc(s.elements(container), func(e any) bool { return s.equal(e, value) })
}

func (s *scope) compare(a, b any) int {
	if text, ok := a.(string); ok {
		s.spend(len(text), 1)
		return cmp.Compare(text, as[string](b))
	}
	return cmp.Compare(as[int](a), as[int](b))
}

func (s *scope) operate(operator string, a, b any) any {
	switch {
	case operator == "==" || operator == "!=":
		return s.equal(a, b) == (operator == "==")
	case operator == "<" || operator == ">=":
		return (s.compare(a, b) < 0) == (operator == "<")
	case operator == ">" || operator == "<=":
		return (s.compare(a, b) > 0) == (operator == ">")
	case operator == "in":
		return s.contains(b, a)
	case operator == "~":
		return s.join([]any{a, b}, "")
	case operator == "+" && is[string](a):
		return s.join([]any{a, as[string](b)}, "")
	case operator == "+" && is[[]any](a):
		return slices.Concat(s.elements(a), s.elements(as[[]any](b)))
	case operator == "*" && is[string](a):
		text, times := as[string](a), max(as[int](b), 0)
		s.spend(times, len(text))
		return strings.Repeat(text, times)
	}
	return arithmetic(operator, as[int](a), as[int](b))
}

func arithmetic(operator string, a, b int) any {
	switch {
	case operator == "+":
		return a + b
	case operator == "-":
		return a - b
	case operator == "*":
		return a * b
	case operator == "/":
		return unsupported("operator", operator)
	case b == 0:
		fail("it divides by zero")
	}
	remainder := (a%b + b) % b // with the divisor's sign, as in Python
	if operator == "%" {
		return remainder
	}
	return (a - remainder) / b
}
