void CMain(void);
int main(void) { CMain(); return 0; }
