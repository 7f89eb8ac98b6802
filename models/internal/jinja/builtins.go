package jinja

import (
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// A call has the arguments of a function, a method, a filter or a test.
type call struct {
	*scope
	positional []any
	named      Dict
}

func (c call) argument(position int, name string, otherwise any) any {
	if position < len(c.positional) {
		return c.positional[position]
	}
	if value, found := c.find(c.named, name); found {
		return value
	}
	return otherwise
}

func (c call) required(position int, name string) any {
	return c.argument(position, name, undefined(name))
}

// after returns the call without its first arguments.
func (c call) after(n int) call {
	c.positional = c.positional[min(n, len(c.positional)):]
	return c
}

var functions = map[string]function{
	"raise_exception": func(c call) any {
		fail("%.500s", textOf(c.required(0, "message")))
		return nil
	},
	"namespace": func(c call) any {
		c.spend(1, scopeCost)
		n := namespace{&scope{budget: c.budget, variables: map[string]any{}}}
		for _, e := range slices.Concat(as[Dict](c.argument(0, "", Dict{})), c.named) {
			n.set(as[string](e.Key), e.Value)
		}
		return n
	},
	"dict": func(c call) any { return c.named },
	"range": func(c call) any {
		if len(c.positional) == 1 {
			c.positional = []any{0, c.positional[0]}
		}
		var numbers []any
		i, stop, step := as[int](c.required(0, "start")), as[int](c.required(1, "stop")), as[int](c.argument(2, "step", 1))
		for ; i < stop && step >= 0 || i > stop && step < 0; i += step {
			c.spend(2, stepCost)
			numbers = append(numbers, i)
		}
		return numbers
	},
	"strftime_now": func(c call) any {
		format, now := as[string](c.required(0, "format")), time.Now()
		c.spend(len(format), stepCost)
		for code, layout := range timeLayouts {
			format = strings.ReplaceAll(format, code, now.Format(layout))
		}
		if strings.Contains(format, "%") {
			return unsupported("date", format)
		}
		return format
	},
}

var timeLayouts = map[string]string{
	"%Y": "2006", "%y": "06", "%m": "01", "%b": "Jan", "%B": "January", "%d": "02", "%-d": "2", "%a": "Mon", "%A": "Monday",
	"%H": "15", "%M": "04", "%S": "05",
}

// attribute returns object.name.
func (s *scope) attribute(object any, name string) any {
	if d, ok := object.(Dict); ok && slices.Contains([]string{"get", "items", "keys", "values"}, name) {
		return function(func(c call) any { return c.dictMethod(d, name) })
	}
	if text, ok := object.(string); ok && slices.Contains(stringMethods, name) {
		return function(func(c call) any { return c.stringMethod(text, name) })
	}
	return s.item(object, name)
}

func (c call) dictMethod(d Dict, name string) any {
	if name == "get" {
		if value, found := c.find(d, c.required(0, "key")); found {
			return value
		}
		return c.argument(1, "default", nil)
	}
	c.spend(len(d), 3*stepCost)
	switch name {
	case "keys":
		return c.elements(d)
	case "values":
		return mapped(d, func(e Entry) any { return e.Value })
	}
	return mapped(d, func(e Entry) any { return []any{e.Key, e.Value} })
}

var stringMethods = []string{"strip", "lstrip", "rstrip", "startswith", "endswith", "split", "replace", "upper", "lower", "capitalize", "title", "join"}

func (c call) stringMethod(text, name string) any {
	c.spend(len(text), 1)
	switch name {
	case "strip", "lstrip", "rstrip":
		return c.strip(text, name != "rstrip", name != "lstrip")
	case "startswith":
		return strings.HasPrefix(text, as[string](c.required(0, "prefix")))
	case "endswith":
		return strings.HasSuffix(text, as[string](c.required(0, "suffix")))
	case "split":
		return mapped(c.split(text), func(part string) any { return part })
	case "replace":
		from, to := as[string](c.required(0, "old")), as[string](c.required(1, "new"))
		c.spend(strings.Count(text, from), len(to)+stepCost)
		return strings.Replace(text, from, to, as[int](c.argument(2, "count", -1)))
	case "join":
		return c.join(c.elements(c.required(0, "iterable")), text)
	}
	c.spend(len(text), stepCost/4)
	begins := name != "lower"
	return strings.Map(func(r rune) rune {
		upper := begins
		if begins = name == "upper" || name == "title" && !unicode.IsLetter(r); upper {
			return unicode.ToUpper(r)
		}
		return unicode.ToLower(r)
	}, text)
}

func (c call) strip(text string, left, right bool) string {
	drops := unicode.IsSpace
	if set, given := c.argument(0, "chars", nil).(string); given {
		drops = func(r rune) bool {
			c.spend(1, len(set)+stepCost)
			return strings.ContainsRune(set, r)
		}
	}
	if left {
		text = strings.TrimLeftFunc(text, drops)
	}
	if right {
		text = strings.TrimRightFunc(text, drops)
	}
	return text
}

func (c call) split(text string) []string {
	separator, most := c.argument(0, "sep", nil), as[int](c.argument(1, "maxsplit", -1))
	if separator == nil && most < 0 {
		c.spend(len(text), stepCost)
		return strings.Fields(text)
	}
	c.spend(strings.Count(text, as[string](separator)), 2*stepCost)
	if most >= 0 {
		return strings.SplitN(text, as[string](separator), min(most, len(text))+1)
	}
	return strings.Split(text, as[string](separator))
}

func (c call) filter(name string, value any) any {
	c.enter()
	defer c.leave()
	switch name {
	case "trim":
		return c.stringMethod(textOf(value), "strip")
	case "upper", "lower", "capitalize", "title", "replace":
		return c.stringMethod(textOf(value), name)
	case "string", "safe":
		return textOf(value)
	case "int":
		c.spend(len(textOf(value)), 1)
		if n, err := strconv.Atoi(textOf(value)); err == nil {
			return n
		}
		return as[int](value)
	case "default", "d":
		if is[undefined](value) || isTrue(c.argument(1, "boolean", false)) && !isTrue(value) {
			return c.argument(0, "default_value", "")
		}
		return value
	case "items":
		return c.dictMethod(as[Dict](value), name)
	case "length", "count":
		return c.length(value)
	case "list":
		return c.elements(value)
	case "first":
		return c.item(c.elements(value), 0)
	case "last":
		return c.item(c.elements(value), -1)
	case "reverse":
		return c.slice(value, nil, nil, -1)
	case "join":
		return c.join(c.attributes(value), as[string](c.argument(0, "d", "")))
	case "map":
		if c.positional == nil {
			return c.attributes(value)
		}
		return mapped(c.elements(value), func(item any) any { return c.after(1).filter(as[string](c.positional[0]), item) })
	case "select", "reject", "selectattr", "rejectattr":
		return slices.DeleteFunc(slices.Clone(c.elements(value)), func(item any) bool {
			return c.selects(item, strings.HasSuffix(name, "attr")) != strings.HasPrefix(name, "select")
		})
	}
	return unsupported("filter", name)
}

func (c call) length(value any) int {
	switch v := value.(type) {
	case string:
		c.spend(len(v), 1)
		return utf8.RuneCountInString(v)
	case []any:
		return len(v)
	}
	return len(c.elements(value))
}

// attributes returns a value's elements, or the attribute of each that the call names.
func (c call) attributes(value any) []any {
	key, named := c.find(c.named, "attribute")
	if !named {
		return c.elements(value)
	}
	return mapped(c.elements(value), func(item any) any { return c.item(item, key) })
}

func (c call) selects(item any, byAttribute bool) bool {
	if byAttribute {
		item, c = c.item(item, c.required(0, "attribute")), c.after(1)
	}
	if len(c.positional) == 0 {
		return isTrue(item)
	}
	return c.after(1).test(as[string](c.positional[0]), item)
}

var testOperators = map[string]string{
	"eq": "==", "equalto": "==", "==": "==", "ne": "!=", "!=": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "in": "in",
}

func (c call) test(name string, value any) bool {
	switch name {
	case "defined", "undefined":
		return is[undefined](value) == (name == "undefined")
	case "none", "true", "false":
		return c.equal(constants[name], value)
	case "boolean":
		return is[bool](value)
	case "integer":
		return is[int](value)
	case "number":
		return is[int](value) || is[bool](value)
	case "string":
		return is[string](value)
	case "mapping":
		return is[Dict](value)
	case "iterable", "sequence":
		return is[string](value) || is[[]any](value) || is[Dict](value) || is[undefined](value)
	case "even", "odd":
		return (as[int](value)%2 == 0) == (name == "even")
	}
	if testOperators[name] == "" {
		unsupported("test", name)
	}
	return isTrue(c.operate(testOperators[name], value, c.required(0, "other")))
}
