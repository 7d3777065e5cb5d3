from forestage.cli.main import main

main()
