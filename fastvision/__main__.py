from fastvision.cli import main

main()
