LUFFER ?= luffer
BUILD ?= build

$(BUILD)/classify: main.c $(BUILD)/classify.o
	$(CC) $(CFLAGS) -I$(BUILD) $^ -pthread -o $@

$(BUILD)/classify.o: model.mlir
	$(LUFFER) compile $< --name classify --out-dir $(BUILD)
