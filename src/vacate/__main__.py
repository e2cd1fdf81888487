from vacate.cli import main

main()
