package main

func Example() {
	main()
	// Output: sin(1.5) is about 1.0
}
