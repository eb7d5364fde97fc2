#!/bin/sh
low=1 high=1000
while guess=$(((low + high) / 2)) && echo $guess && read -r reply; do
	case $reply in
	higher) low=$((guess + 1)) ;;
	lower) high=$((guess - 1)) ;;
	*) exit 0 ;;
	esac
done
