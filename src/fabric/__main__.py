from fabric.fronts.cli import main

main()
