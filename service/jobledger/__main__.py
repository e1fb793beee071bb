from jobledger.cli.main import main

main()
