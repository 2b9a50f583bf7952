from llmperf_sdk._cli import main

if __name__ == "__main__":
    main()
