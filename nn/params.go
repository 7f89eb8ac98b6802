// Package nn builds neural networks from plain Go structs.
//
// A module is any value that holds variables in its exported fields, directly or through structs,
// pointers, interfaces, slices, arrays and maps. There is no interface to
// implement and nothing to register: [Params] finds the variables by reflection.
package nn

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln"
)

// A Param is a variable of a module, with its path from the module's root.
type Param struct {
	Name    string // such as "layers.0.in_proj.weight"
	Var     *kiln.Var
	Aliases []string // the other paths to a tied variable
	Buffer  bool     // saved and moved with the module but not trained, like a running mean

	Segments []Segment // how its rows are divided, if a [Segmenter] has said
}

// A ParamList holds each of its variables once.
type ParamList []Param

// Params lists a module's trainable variables in field order: those of [Variables] that are not buffers.
func Params(module any) ParamList {
	return Variables(module).Filter(func(p Param) bool { return !p.Buffer })
}

// Variables lists all of a module's variables in field order, as they are saved and loaded.
//
// A field is named by its tag, as in `kiln:"A_log"`, or else by its Go name in snake case. An
// untagged embedded struct adds nothing to the path. Nil fields and those tagged `kiln:"-"` are left
// out. A variable in an unexported field would silently never be trained or saved, so Variables panics
// unless that field is tagged `kiln:"-"`. The variables under a field tagged `kiln:",buffer"` or
// `kiln:"name,buffer"` are buffers, and so are those of bytes, such as quantised weights.
func Variables(module any) ParamList {
	var params ParamList
	position, taken, segments := map[*kiln.Var]int{}, map[string]bool{}, segmentsOf(module)
	walk(module, func(name string, slot slot, buffer bool) {
		if taken[name] {
			panic(kiln.Errorf("nn.Params", "two fields of %T are both named %q", module, name))
		}
		taken[name] = true
		v := slot.variable
		buffer = buffer || v.DType() == kiln.U8
		if i, tied := position[v]; tied {
			params[i].Aliases = append(params[i].Aliases, name)
			params[i].Buffer = params[i].Buffer && buffer
			return
		}
		position[v] = len(params)
		params = append(params, Param{Name: name, Var: v, Buffer: buffer, Segments: segments[v]})
	})
	return params
}

// Vars returns the variables in order, as [kiln.Scope.Grad] takes them.
func (l ParamList) Vars() []*kiln.Var {
	vars := make([]*kiln.Var, len(l))
	for i, p := range l {
		vars[i] = p.Var
	}
	return vars
}

// Filter returns the parameters for which keep is true.
func (l ParamList) Filter(keep func(Param) bool) ParamList {
	return slices.DeleteFunc(slices.Clone(l), func(p Param) bool { return !keep(p) })
}

// Size returns the number of elements in all the variables.
func (l ParamList) Size() int {
	total := 0
	for _, p := range l {
		size := 1
		for _, extent := range p.Var.Shape() {
			size *= extent
		}
		total += size
	}
	return total
}

// String lists the names, dtypes and shapes, and how many elements they have together.
func (l ParamList) String() string {
	width := 0
	for _, p := range l {
		width = max(width, len(p.Name))
	}
	var text strings.Builder
	for _, p := range l {
		fmt.Fprintf(&text, "%-*s  %v%v\n", width, p.Name, p.Var.DType(), p.Var.Shape())
	}
	return fmt.Sprintf("%s%d elements", text.String(), l.Size())
}

// Cast replaces the floating-point variables of a module, given by pointer, with copies of another
// dtype. Tied variables stay tied. Parameter lists, optimisers and compiled functions made earlier
// keep the old variables.
func Cast(module any, dtype kiln.DType) {
	copies := map[*kiln.Var]*kiln.Var{}
	var slots []slot
	walk(module, func(name string, slot slot, _ bool) {
		v := slot.variable
		if !v.DType().IsFloat() || v.DType() == dtype {
			return
		}
		if slot.set == nil {
			panic(kiln.Errorf("nn.Cast", "cannot replace %s: it is not held through a pointer, a slice or a map", name))
		}
		if copies[v] == nil {
			copies[v] = kiln.NewVar(v.Value().Cast(dtype))
		}
		slots = append(slots, slot)
	})
	for _, slot := range slots {
		slot.set(reflect.ValueOf(copies[slot.variable]))
	}
}

// To moves a module's variables to a device, as [kiln.Move] does. They remain the same variables, so
// optimisers and compiled functions made earlier go on working, and their state follows.
func To(module any, device *kiln.Device) error {
	return kiln.Move(device, Variables(module).Vars()...)
}

// Modules lists, once each and in field order, the pointers of type T on the paths from a module to
// its variables, as in Modules[*Linear](model). A struct that is held by value counts by its address.
func Modules[T any](module any) (found []T) {
	seen := map[any]bool{}
	w := walker{visit: func(string, slot, bool) {}, open: map[any]bool{}, meet: func(pointer any) {
		if m, ok := pointer.(T); ok && !seen[pointer] {
			found, seen[pointer] = append(found, m), true
		}
	}}
	w.value("", reflect.ValueOf(module))
	return found
}

var varType = reflect.TypeFor[*kiln.Var]()

// A slot is a place in a module that holds a variable.
type slot struct {
	variable *kiln.Var
	set      func(reflect.Value) // nil if the variable cannot be replaced
}

// walk calls visit for every path from module to a variable.
func walk(module any, visit func(name string, slot slot, buffer bool)) {
	w := walker{visit: visit, open: map[any]bool{}}
	w.value("", reflect.ValueOf(module))
}

type walker struct {
	visit func(name string, slot slot, buffer bool)
	meet  func(pointer any) // nil, or called for each pointer that is followed
	open  map[any]bool      // the pointers on the current path: a field may point back to its parent

	inBuffer bool // a field on the current path is tagged so
}

func (w walker) value(path string, v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		switch {
		case v.IsNil() || w.open[v.Interface()]:
		case v.Type() == varType && v.CanSet():
			w.visit(path, slot{v.Interface().(*kiln.Var), v.Set}, w.inBuffer)
		case v.Type() == varType:
			w.visit(path, slot{variable: v.Interface().(*kiln.Var)}, w.inBuffer)
		default:
			w.pass(v)
			w.open[v.Interface()] = true
			w.value(path, v.Elem())
			delete(w.open, v.Interface())
		}
	case reflect.Interface:
		w.value(path, v.Elem())
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			w.value(join(path, strconv.Itoa(i)), v.Index(i))
		}
	case reflect.Map:
		w.entries(path, v)
	case reflect.Struct:
		if v.CanAddr() && v.CanInterface() {
			w.pass(v.Addr())
		}
		for field, value := range v.Fields() {
			w.field(path, field, value)
		}
	}
}

func (w walker) pass(pointer reflect.Value) {
	if w.meet != nil {
		w.meet(pointer.Interface())
	}
}

func (w walker) entries(path string, m reflect.Value) {
	keys := map[string]reflect.Value{}
	for key := range m.Seq() {
		keys[fmt.Sprint(key)] = key
	}
	for _, name := range slices.Sorted(maps.Keys(keys)) {
		key, entry := keys[name], m.MapIndex(keys[name])
		if entry.Type() == varType && !entry.IsNil() {
			w.visit(join(path, name), slot{entry.Interface().(*kiln.Var), func(v reflect.Value) { m.SetMapIndex(key, v) }}, w.inBuffer)
		} else {
			w.value(join(path, name), entry)
		}
	}
}

func (w walker) field(path string, field reflect.StructField, v reflect.Value) {
	tag, option, _ := strings.Cut(field.Tag.Get("kiln"), ",")
	w.inBuffer = w.inBuffer || option == "buffer"
	switch {
	case tag == "-":
	case option != "" && option != "buffer":
		panic(kiln.Errorf("nn.Params", "the tag of field %s has the option %q, but only \"buffer\" is known", join(path, field.Name), option))
	case !field.IsExported() && (!field.Anonymous || v.Kind() != reflect.Struct):
		if holdsVar(field.Type, map[reflect.Type]bool{}) {
			panic(kiln.Errorf("nn.Params", "field %s holds variables but is unexported: export it, or tag it `kiln:\"-\"`", join(path, field.Name)))
		}
	case tag != "":
		w.value(join(path, tag), v)
	case field.Anonymous && field.Type != varType:
		w.value(path, v)
	default:
		w.value(join(path, snakeCase(field.Name)), v)
	}
}

// holdsVar reports whether walking a value of type t could reach a variable without passing an interface.
func holdsVar(t reflect.Type, seen map[reflect.Type]bool) bool {
	if t == varType || seen[t] {
		return t == varType
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return holdsVar(t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if field.IsExported() && field.Tag.Get("kiln") != "-" && holdsVar(field.Type, seen) {
				return true
			}
		}
	}
	return false
}

func join(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}

var wordBoundary = regexp.MustCompile(`([a-z0-9])([A-Z])|([A-Z])([A-Z][a-z])`)

// snakeCase turns InProj into in_proj and LMHead into lm_head.
func snakeCase(name string) string {
	return strings.ToLower(wordBoundary.ReplaceAllString(name, "${1}${3}_${2}${4}"))
}
