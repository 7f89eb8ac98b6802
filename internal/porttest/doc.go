// Package porttest tests what Kiln promises of the platforms that it runs on.
package porttest
