// Package gputest holds the tests that compare each GPU's code with the
// interpreter, bit for bit.
package gputest
