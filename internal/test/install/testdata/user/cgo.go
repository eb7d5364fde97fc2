package main

import "C"

//export CMain
func CMain() { Main() }
