package kernel

// Exp is a placeholder.
func (v Value) Exp() Value { panic("Exp") }

// Expm1 is a placeholder.
func (v Value) Expm1() Value { panic("Expm1") }

// Log is a placeholder.
func (v Value) Log() Value { panic("Log") }

// Log1p is a placeholder.
func (v Value) Log1p() Value { panic("Log1p") }

// Sin is a placeholder.
func (v Value) Sin() Value { panic("Sin") }

// Cos is a placeholder.
func (v Value) Cos() Value { panic("Cos") }

// Tanh is a placeholder.
func (v Value) Tanh() Value { panic("Tanh") }

// Erf is a placeholder.
func (v Value) Erf() Value { panic("Erf") }

// Sigmoid is a placeholder.
func (v Value) Sigmoid() Value { panic("Sigmoid") }

// Softplus is a placeholder.
func (v Value) Softplus() Value { panic("Softplus") }

// Pow is a placeholder.
func (v Value) Pow(y Operand) Value { panic("Pow") }
