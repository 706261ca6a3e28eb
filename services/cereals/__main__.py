from cereals.cli.main import main

main()
