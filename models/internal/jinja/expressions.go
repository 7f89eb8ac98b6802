package jinja

import "strconv"

// An expression is run by [scope.eval], which pays for it.
type expression func(*scope) any

func (s *scope) eval(e expression) any {
	s.enter()
	defer s.leave()
	return e(s)
}

func constant(value any) expression { return func(*scope) any { return value } }

func negation(e expression) expression { return func(s *scope) any { return !isTrue(s.eval(e)) } }

func (p *parser) expression() expression {
	defer p.nest()()
	then := p.operation(0)
	if !p.accept("if") {
		return then
	}
	condition, otherwise := p.operation(0), constant(undefined("else"))
	if p.accept("else") {
		otherwise = p.expression()
	}
	return func(s *scope) any {
		if isTrue(s.eval(condition)) {
			return s.eval(then)
		}
		return s.eval(otherwise)
	}
}

// precedence lists the binary operators, from those that bind least.
var precedence = [][]string{{"or"}, {"and"}, {"==", "!=", "<", "<=", ">", ">=", "in"}, {"+", "-"}, {"~"}, {"*", "/", "//", "%"}}

const comparisons = 2 // their place in precedence

// operation reads operators of the given precedence and higher.
func (p *parser) operation(level int) expression {
	defer p.nest()()
	switch {
	case level == len(precedence):
		return p.filtered(p.operand())
	case level == comparisons && p.accept("not"):
		return negation(p.operation(level))
	}
	e := p.operation(level + 1)
	for count := 0; ; count++ {
		switch {
		case level == comparisons && count > 0 && p.at(precedence[level]...):
			p.lacks("and between two comparisons")
		case level == comparisons && p.accept("not", "in"):
			e = negation(binary("in", e, p.operation(level+1)))
		case p.at(precedence[level]...):
			e = binary(p.next().text, e, p.operation(level+1))
		default:
			return e
		}
	}
}

func binary(operator string, left, right expression) expression {
	return func(s *scope) any {
		a := s.eval(left)
		switch {
		case operator != "and" && operator != "or":
			return s.operate(operator, a, s.eval(right))
		case isTrue(a) == (operator == "or"):
			return a
		}
		return s.eval(right)
	}
}

// filtered reads the filters and tests that follow an operand. One that is unknown fails only if it is
// reached, since most serve tools and pictures.
func (p *parser) filtered(e expression) expression {
	for p.at("|", "is") {
		subject, isTest := e, p.next().text == "is"
		negated := isTest && p.accept("not")
		name, arguments := p.name(), func(s *scope) call { return call{scope: s} }
		if p.accept("(") {
			arguments = p.arguments()
		} else if isTest && (p.tokens[0].kind == literalToken || p.atName() || p.atNumber() || p.at("[")) && !p.at("and", "or", "if", "else") {
			operand := p.operand()
			arguments = func(s *scope) call { return call{scope: s, positional: []any{s.eval(operand)}} }
		}
		e = func(s *scope) any {
			value, c := s.eval(subject), arguments(s)
			if isTest {
				return c.test(name, value) != negated
			}
			return c.filter(name, value)
		}
	}
	return e
}

// arguments reads what follows the opening parenthesis of a call.
func (p *parser) arguments() func(*scope) call {
	var names []string
	var values []expression
	p.list(")", func() {
		name := ""
		if p.atName() && p.tokens[1].kind == wordToken && p.tokens[1].text == "=" {
			name = p.name()
			p.expect("=")
		}
		names, values = append(names, name), append(values, p.expression())
	})
	return func(s *scope) call {
		c := call{scope: s}
		for i, name := range names {
			if value := s.eval(values[i]); name == "" {
				c.positional = append(c.positional, value)
			} else {
				c.named = append(c.named, Entry{name, value})
			}
		}
		return c
	}
}

// operand reads a value with its sign, attributes, subscripts and calls.
func (p *parser) operand() expression {
	defer p.nest()()
	if p.at("-", "+") {
		return binary(p.next().text, constant(0), p.operand())
	}
	for e := p.primary(); ; {
		switch object := e; {
		case p.accept("."):
			key := p.next().text
			if index, err := strconv.Atoi(key); err == nil {
				e = func(s *scope) any { return s.item(s.eval(object), index) }
			} else {
				e = func(s *scope) any { return s.attribute(s.eval(object), key) }
			}
		case p.accept("["):
			e = p.subscript(object)
		case p.accept("("):
			arguments := p.arguments()
			e = func(s *scope) any { return as[function](s.eval(object))(arguments(s)) }
		default:
			return e
		}
	}
}

func (p *parser) subscript(object expression) expression {
	parts := [3]expression{constant(nil), constant(nil), constant(nil)}
	colons := 0
	for ; ; colons++ {
		if !p.at(":", "]") {
			parts[colons] = p.expression()
		}
		if colons == 2 || !p.accept(":") {
			break
		}
	}
	if p.expect("]"); colons == 0 {
		return func(s *scope) any { return s.item(s.eval(object), s.eval(parts[0])) }
	}
	return func(s *scope) any {
		return s.slice(s.eval(object), s.eval(parts[0]), s.eval(parts[1]), s.eval(parts[2]))
	}
}

var constants = map[string]any{"true": true, "True": true, "false": false, "False": false, "none": nil, "None": nil}

func (p *parser) primary() expression {
	t := p.tokens[0]
	switch {
	case t.kind == literalToken:
		var text []byte
		for p.tokens[0].kind == literalToken {
			text = append(text, p.next().text...)
		}
		return constant(string(text))
	case p.accept("["):
		return p.elements("]")
	case p.accept("{"):
		return p.dict()
	case p.accept("(", ")"):
		return constant([]any{})
	case p.accept("("):
		e := p.expression()
		if p.accept(",") {
			return p.elements(")", e)
		}
		p.expect(")")
		return e
	case !p.atName() && !p.atNumber():
		p.lacks("a value")
	}
	if p.atNumber() {
		if n, err := strconv.Atoi(p.next().text); err == nil {
			return constant(n)
		}
		return func(*scope) any { return unsupported("number", t.text) }
	}
	if value, found := constants[p.name()]; found {
		return constant(value)
	}
	return func(s *scope) any { return s.lookUp(t.text) }
}

// elements reads the rest of a list or a tuple.
func (p *parser) elements(closer string, items ...expression) expression {
	p.list(closer, func() { items = append(items, p.expression()) })
	return func(s *scope) any {
		list := make([]any, len(items))
		for i, item := range items {
			list[i] = s.eval(item)
		}
		return list
	}
}

func (p *parser) dict() expression {
	var keys, values []expression
	p.list("}", func() {
		keys = append(keys, p.expression())
		p.expect(":")
		values = append(values, p.expression())
	})
	return func(s *scope) any {
		var d Dict
		for i := range keys {
			d = append(d, Entry{s.eval(keys[i]), s.eval(values[i])})
		}
		return d
	}
}
