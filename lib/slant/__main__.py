from slant.cli import main

raise SystemExit(main())
