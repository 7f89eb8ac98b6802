package device

import "runtime"

// Lend lets use see the bytes of m, wherever they are.
func Lend(m *Memory, use func(data []byte) error) error {
	defer runtime.KeepAlive(m)
	if m.Remote == nil {
		return use(m.Bytes())
	}
	data := make([]byte, m.Size)
	if err := m.Remote.Read(m, data); err != nil {
		return err
	}
	return use(data)
}

// Copy copies between memories of one size, on any two devices.
func Copy(to, from *Memory) error {
	defer runtime.KeepAlive(to)
	if to.Remote == nil && from.Remote != nil {
		return from.Remote.Read(from, to.Bytes())
	}
	return Lend(from, func(data []byte) error {
		if to.Remote != nil {
			return to.Remote.Write(to, data)
		}
		copy(to.Bytes(), data)
		return nil
	})
}
