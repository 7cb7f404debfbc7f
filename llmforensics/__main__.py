from llmforensics.cli import main

raise SystemExit(main())
