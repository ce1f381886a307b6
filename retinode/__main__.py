from retinode.cli import main

main()
