package jinja

// A statement writes to its scope, and returns "break", "continue" or nothing.
type statement func(*scope) (jump string)

// block reads statements up to the tag with one of the names, of which it takes only the opener.
func (p *parser) block(ends ...string) statement {
	defer p.nest()()
	var body []statement
	for {
		if t := p.tokens[0]; t.kind == textToken {
			p.next()
			body = append(body, writing(constant(t.text)))
		} else if p.accept("{{") {
			body = append(body, writing(p.expression()))
			p.expect("}}")
		} else if p.accept("{%") && !p.at(ends...) {
			body = append(body, p.statement())
			p.expect("%}")
		} else if t.kind == endToken && ends != nil {
			p.lacks(ends[0])
		} else {
			return sequence(body)
		}
	}
}

func sequence(body []statement) statement {
	return func(s *scope) (jump string) {
		for i := 0; i < len(body) && jump == ""; i++ {
			s.enter()
			jump = body[i](s)
			s.leave()
		}
		return jump
	}
}

func writing(e expression) statement {
	return func(s *scope) string {
		s.write(textOf(s.eval(e)))
		return ""
	}
}

// body reads the closer of a tag, a block, and the name of the tag that ends it.
func (p *parser) body(end string) statement {
	p.expect("%}")
	body := p.block(end)
	p.expect(end)
	return body
}

// statement reads from a tag's name to just before the closer of its last tag.
func (p *parser) statement() statement {
	switch {
	case p.accept("if"):
		return p.conditional()
	case p.accept("for"):
		return p.loop()
	case p.accept("set"):
		return p.assignment()
	case p.accept("macro"):
		return p.macro()
	case p.accept("generation"): // which marks the assistant's words
		return p.body("endgeneration")
	case !p.at("break", "continue"):
		p.lacks("if, for, set or macro")
	}
	jump := p.next().text
	return func(*scope) string { return jump }
}

func (p *parser) conditional() statement {
	defer p.nest()()
	condition := p.expression()
	p.expect("%}")
	then := p.block("endif", "elif", "else")
	var otherwise statement
	if p.accept("elif") {
		otherwise = sequence([]statement{p.conditional()})
	} else {
		otherwise = p.otherwise("endif")
	}
	return func(s *scope) string {
		if isTrue(s.eval(condition)) {
			return then(s)
		}
		return otherwise(s)
	}
}

// otherwise reads an else, if there is one, and the end of its statement.
func (p *parser) otherwise(end string) statement {
	if p.accept("else") {
		return p.body(end)
	}
	p.expect(end)
	return sequence(nil)
}

// target reads what is assigned to: a name, several names, or a namespace's attribute.
func (p *parser) target() func(s *scope, value any) {
	names := []string{p.name()}
	if p.accept(".") {
		attribute := p.name()
		return func(s *scope, value any) { as[namespace](s.lookUp(names[0])).set(attribute, value) }
	}
	for p.accept(",") {
		names = append(names, p.name())
	}
	return func(s *scope, value any) {
		values := []any{value}
		if len(names) > 1 {
			if values = s.elements(value); len(values) != len(names) {
				fail("%d values are assigned to %d names", len(values), len(names))
			}
		}
		for i, name := range names {
			s.set(name, values[i])
		}
	}
}

func (p *parser) assignment() statement {
	assign := p.target()
	var value expression
	if p.accept("=") {
		value = p.expression()
	} else {
		body := p.body("endset")
		value = func(s *scope) any { return s.child().capture(body) }
	}
	return func(s *scope) string {
		assign(s, s.eval(value))
		return ""
	}
}

func (p *parser) loop() statement {
	assign := p.target()
	p.expect("in")
	source, wanted := p.operation(0), constant(true)
	if p.accept("if") {
		wanted = p.expression()
	}
	p.expect("%}")
	body := p.block("endfor", "else")
	otherwise := p.otherwise("endfor")
	return func(s *scope) string {
		var items []any
		trial := s.child()
		for _, item := range s.elements(s.eval(source)) {
			if assign(trial, item); isTrue(trial.eval(wanted)) {
				items = append(items, item)
			}
		}
		if items == nil {
			return otherwise(s.child())
		}
		for i, item := range items {
			inner := s.child()
			inner.set("loop", &turn{items, i})
			if assign(inner, item); body(inner) == "break" {
				break
			}
		}
		return ""
	}
}

func (p *parser) macro() statement {
	name := p.name()
	var parameters []string
	var defaults []expression
	p.expect("(")
	p.list(")", func() {
		parameter := p.name()
		value := constant(undefined(parameter))
		if p.accept("=") {
			value = p.expression()
		}
		parameters, defaults = append(parameters, parameter), append(defaults, value)
	})
	body := p.body("endmacro")
	return func(outer *scope) string {
		outer.set(name, function(func(c call) any {
			inner := outer.child()
			for i, parameter := range parameters {
				inner.set(parameter, c.argument(i, parameter, inner.eval(defaults[i])))
			}
			return inner.capture(body)
		}))
		return ""
	}
}
