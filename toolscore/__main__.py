from toolscore.cli.main import main

main()
