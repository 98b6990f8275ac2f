from prober.cli.app import main

main()
